"""Tracks pods whose admission has gone, as after `kubectl delete --cascade=orphan`."""

from collections.abc import Iterator, Mapping

from closeknit.apis import keys, kinds
from closeknit.apis.core import Pod
from closeknit.apis.meta import Object
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.jobs import is_cleanup_pod
from closeknit.jobs.adapter import is_gated


class OrphanPods:
    """The pods that closeknit gated or released, and that no gang's record claims any more."""

    def __init__(
        self, transitions: Transitions, owners: Mapping[str, str], jobs: Mapping[str, Object]
    ) -> None:
        """`owners` gives the UID of each pod's job, and `jobs` has those that exist."""
        self._transitions = transitions
        self._owners = owners
        self._jobs = jobs
        self._pods: dict[str, Pod] = {}

    def put(self, pod: Pod, claimed: bool) -> None:
        meta = pod.metadata
        ours = keys.WORKLOAD in meta.annotations and (
            keys.NODE in meta.annotations or is_gated(pod)
        )
        if ours and not claimed and not meta.deletion_timestamp:
            self._pods[meta.key] = pod
        else:
            self.forget(meta.key)

    def forget(self, key: str) -> None:
        self._pods.pop(key, None)

    def due(self) -> Iterator[tuple[Pod, bool]]:
        """Each pod that must be ungated, or with True, deleted so that it escapes no quota."""
        for key, pod in self._pods.items():
            meta, owner = pod.metadata, self._owners.get(key)
            if is_cleanup_pod(pod, self._jobs):
                yield pod, False
                continue
            namespace = self._transitions.sync.value(kinds.NAMESPACE, meta.namespace)
            workload = f"{meta.namespace}/{meta.annotations[keys.WORKLOAD]}"
            if namespace is None or workload in self._transitions.records:
                continue
            if namespace.labels.get(keys.QUEUED_ONLY) == "true":
                if owner is None or owner not in self._jobs:
                    yield pod, True
            # One whose owner has been deleted goes with it.
            elif is_gated(pod) and (owner is None or owner in self._jobs):
                yield pod, False

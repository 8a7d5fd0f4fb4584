"""What closeknit does to a pod: pin and release it, or remove it in one of three ways."""

import json
import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import Affinity, Job, NodeRequirement, NodeSelector, NodeSelectorTerm, Pod
from closeknit.apis.meta import Object
from closeknit.apis.meta import Toleration as WireToleration
from closeknit.apis.patches import merge_patch, on_version
from closeknit.apis.scalars import to_time
from closeknit.apis.volcano import TAKEN_JOB
from closeknit.convert.objects.selectors import to_tolerations
from closeknit.install.webhooks import NAME
from closeknit.jobs import job_uid, volcano
from closeknit.jobs.adapter import GATE
from closeknit.kube import ApiError, Client, KubeError
from closeknit.model import HOSTNAME, Node, Toleration
from closeknit.model.selectors import untolerated

log = logging.getLogger(__name__)


def pin_patch(pod: Pod, node: Node | None, edited: Pod) -> dict[str, Any]:
    """One update makes the pod as `edited`, narrows it to any node and removes our gate."""
    spec = edited.spec
    pinned = replace(spec, scheduling_gates=tuple(g for g in spec.scheduling_gates if g != GATE))
    if node:
        hostname = node.labels.get(HOSTNAME)
        pinned = replace(
            pinned,
            node_selector=spec.node_selector | ({HOSTNAME: hostname} if hostname else {}),
            # Only a node's name is sure to be unique.
            affinity=spec.affinity if hostname == node.name else _by_name(spec.affinity, node.name),
        )
    meta = {} if edited is pod else merge_patch(pod.metadata, edited.metadata)
    meta["annotations"] = meta.get("annotations", {}) | {keys.NODE: node.name if node else ""}
    return {"metadata": meta, "spec": merge_patch(pod.spec, pinned)}


def tolerating(pod: Pod, node: Node, implied: Sequence[Toleration]) -> Pod:
    """The pod with the implied tolerations that it needs on its node.

    Placement counted on them, and a cluster may lack the admission plugin that adds them.
    """
    own = to_tolerations(pod.spec.tolerations)
    barring = [taint for taint in node.taints if untolerated([taint], own)]
    added = tuple(
        WireToleration(each.key, each.operator, each.value, each.effect, each.seconds)  # type: ignore[arg-type]
        for each in implied
        if any(map(each.tolerates, barring))
    )
    spec = replace(pod.spec, tolerations=pod.spec.tolerations + added)
    return replace(pod, spec=spec) if added else pod


def _by_name(affinity: Affinity | None, name: str) -> Affinity:
    affinity = affinity or Affinity()
    required = affinity.node_affinity.required or NodeSelector()
    named = NodeRequirement("metadata.name", "In", (name,))
    terms = tuple(
        replace(term, match_fields=(*term.match_fields, named))
        for term in required.node_selector_terms or (NodeSelectorTerm(),)
    )
    nodes = replace(affinity.node_affinity, required=NodeSelector(terms))
    return replace(affinity, node_affinity=nodes)


async def evict_pod(client: Client, key: str) -> None:
    """Through the Eviction API, which answers 429 for as long as a disruption budget forbids it."""
    namespace, name = key.split("/")
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}}
    with _unless_gone():
        await client.request("POST", f"{kinds.POD.path(namespace, name)}/eviction", body, retries=0)


def seen_by_owners(
    chosen: Sequence[Pod], pods: Iterable[Pod], jobs: Mapping[str, Object]
) -> list[Pod]:
    """Those of `chosen` whose Job counts all of its live `pods`, or that no Job made.

    Kubernetes' Job controller waits to see each pod that it makes. If one is deleted while its
    watch is down, as after a restart of the API server, it makes no more for five minutes.
    """
    if not chosen:
        return []
    live = Counter(job_uid(pod) for pod in pods if not pod.metadata.deletion_timestamp)
    owners = ((pod, jobs.get(job_uid(pod))) for pod in chosen)
    return [
        pod
        for pod, job in owners
        if not isinstance(job, Job) or job.status.active >= live[job.metadata.uid]
    ]


async def disrupt(
    client: Client,
    pod: Pod,
    finalizer: str | None,
    cause: str = "NodeFailure",
    message: str = "closeknit has moved its rank to another node.",
) -> None:
    """Remove a pod whose rank has moved or is lost. No budget may keep it where it is.

    Without its operator's finalizer it is not counted as a failure, just as on suspension. So a
    node with eight of a job's pods does not cost the job eight retries.
    """
    reason = {"reason": cause, "message": message}
    since = {"lastTransitionTime": to_time(time.time())}
    condition = {"type": "DisruptionTarget", "status": "True", **reason, **since}
    with _unless_gone():
        marked = await _patch(client, pod, "/status", status={"conditions": [condition]})
        # Our watch may be behind, and a pod that has succeeded is its group's record of that.
        if json.loads(marked)["status"]["phase"] == "Succeeded":
            return
        await stop_counting(client, pod, finalizer)
        if TAKEN_JOB in pod.metadata.labels:
            await _patch(client, pod, "", {"annotations": volcano.UNCOUNTED})
        await client.delete(kinds.path_of(pod), pod.metadata.uid)


async def stop_counting(client: Client, pod: Pod, finalizer: str | None) -> None:
    """Remove its operator's finalizer, so that its end does not count against `backoffLimit`."""
    if finalizer in pod.metadata.finalizers:
        with _unless_gone():
            await _patch(client, pod, "", {"$deleteFromPrimitiveList/finalizers": [finalizer]})


async def force_delete(client: Client, pod: Pod) -> None:
    """Do what its dead kubelet would have. Some jobs replace a pod only once it has Failed."""
    with _unless_gone():
        await _patch(client, pod, "/status", status={"phase": "Failed"})
        await client.delete(kinds.path_of(pod), pod.metadata.uid, force=True)


async def _patch(
    client: Client, pod: Pod, part: str, metadata: dict[str, Any] | None = None, **fields: object
) -> bytes:
    body = {"metadata": {"uid": pod.metadata.uid, **(metadata or {})}, **fields}
    strategic = "application/strategic-merge-patch+json"
    return await client.request("PATCH", kinds.path_of(pod) + part, body, content_type=strategic)


@contextmanager
def _unless_gone() -> Iterator[None]:
    try:
        yield
    except ApiError as error:
        if error.status != 404:
            raise


async def try_patch(client: Client, obj: Object, edited: Object) -> bool:
    """Write an edit to the version that was seen. A failure is logged, and gives False."""
    patch = merge_patch(obj, edited)
    return await try_merge(client, obj, patch, "/status" * ("status" in patch))


async def try_merge(client: Client, obj: Object, patch: dict[str, Any], part: str = "") -> bool:
    """The same as `try_patch`, for a merge patch of the object or of its subresource `part`."""
    path = kinds.path_of(obj) + part
    try:
        await client.patch(f"{path}?fieldManager={NAME}", on_version(obj, patch))
    except KubeError as error:
        level = logging.WARNING if error.refused else logging.DEBUG
        log.log(level, "Cannot write %s: %s", kinds.describe(obj), error)
        return False
    return True

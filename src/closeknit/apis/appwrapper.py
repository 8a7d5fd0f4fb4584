"""Wire structs for the AppWrapper, which wraps objects of any kind and starts them together."""

import re
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import force_setattr

from closeknit.apis import jobs
from closeknit.apis.core import Job, Named, Pod, PodTemplate
from closeknit.apis.meta import Count, Flag, Object, Toleration, Wire
from closeknit.apis.workload import PodSet

_WRAPPED: dict[str, type[Object]] = {
    "v1 Pod": Pod,
    "apps/v1 Deployment": jobs.Deployment,
    "apps/v1 StatefulSet": jobs.StatefulSet,
    "batch/v1 Job": Job,
    "jobset.x-k8s.io/v1alpha2 JobSet": jobs.JobSet,
    "kubeflow.org/v1 PyTorchJob": jobs.PyTorchJob,
    "ray.io/v1 RayCluster": jobs.RayCluster,
    "ray.io/v1 RayJob": jobs.RayJob,
    "leaderworkerset.x-k8s.io/v1 LeaderWorkerSet": jobs.LeaderWorkerSet,
}
"""The kinds whose pods closeknit can count. The operator infers pod sets for all but the last."""


def struct_of(manifest: dict[str, Any]) -> type[Object] | None:
    return _WRAPPED.get(f"{manifest.get('apiVersion')} {manifest.get('kind')}")


class DeclaredPodSet(Wire, frozen=True):
    """An entry of a component's `podSets`."""

    path: str
    replicas: Count = 1


class PodSetInfo(Wire, frozen=True):
    """What the operator adds to one pod template of a component as it creates it."""

    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Toleration, ...] = ()
    scheduling_gates: tuple[Named, ...] = ()


class Component(Wire, frozen=True):
    """An entry of an AppWrapper's `components`."""

    template: dict[str, Any]
    """The wrapped object, cut down to the fields that closeknit reads. It may be a Secret."""
    pod_sets: tuple[DeclaredPodSet, ...] = ()
    pod_set_infos: tuple[PodSetInfo, ...] = ()

    def __post_init__(self) -> None:
        whole = self.template
        try:
            kept = msgspec.to_builtins(self.wrapped() or msgspec.convert(whole, Object))
            for each in self.pod_sets:
                if (template := self.template_at(each.path)) is not None:
                    kept = _grafted(kept, _steps(each.path), msgspec.to_builtins(template))
        except msgspec.ValidationError as error:
            raise ValueError(f"Its template: {str(error).replace(' - at `$.', ', at `')}") from None
        names = {key: whole[key] for key in ("apiVersion", "kind") if key in whole}
        force_setattr(self, "template", kept | names)

    def wrapped(self) -> Object | None:
        """The wrapped object, if closeknit can count its kind's pods."""
        struct = struct_of(self.template)
        return msgspec.convert(self.template, struct) if struct else None

    def template_at(self, path: str) -> PodTemplate | None:
        """The pod template at a path such as `template.spec.roles[0].template`, if there is one."""
        tree: Any = self.template
        try:
            for step in _steps(path):
                tree = tree[step]
        except (LookupError, TypeError):
            return None
        return msgspec.convert(tree, PodTemplate) if path.startswith("template") else None


class AppWrapperSpec(Wire, frozen=True):
    """The `spec` of an AppWrapper."""

    components: tuple[Component, ...]
    suspend: bool = False


class AppWrapperStatus(Wire, frozen=True):
    """The `status` of an AppWrapper."""

    phase: str = ""
    conditions: tuple[Flag, ...] = ()


class WrappedPodSet(Wire, frozen=True):
    """One of an AppWrapper's pod sets, with where it comes from. This is not an API type."""

    pods: PodSet
    """As its component has it, without its `PodSetInfo`."""
    component: int
    position: int
    """Its index in the component's `podSetInfos`."""
    path: str
    declared: int
    """The count that the AppWrapper states or its operator infers, which may be too low."""
    job: Object | None = None
    role: str = ""
    """The wrapped object and its own name for the pod set, where closeknit knows its kind."""
    done: int = 0
    """How many of its pods have finished, and will not be made again in this run."""


class AppWrapper(Object, frozen=True, kw_only=True):
    """CodeFlare's AppWrapper."""

    spec: AppWrapperSpec
    status: AppWrapperStatus = AppWrapperStatus()
    wrapped: tuple[WrappedPodSet, ...] = ()
    """Its pod sets, which its adapter fills in. This is not an API field."""


def _steps(path: str) -> list[str | int]:
    found = re.findall(r"\[([0-9]{1,4})\]|([^.\[]+)", path.removeprefix("template"))
    return [int(index) if index else key for index, key in found]


def _grafted(tree: Any, steps: list[str | int], leaf: dict[str, Any]) -> Any:
    """The tree with the leaf at that path, and with blank list entries before it if need be."""
    if not steps:
        return leaf
    step = steps[0]
    if isinstance(step, str):
        tree = tree or {}
        return tree | {step: _grafted(tree.get(step), steps[1:], leaf)}
    items = list(tree or ())
    items += [{}] * (step + 1 - len(items))
    items[step] = _grafted(items[step], steps[1:], leaf)
    return items

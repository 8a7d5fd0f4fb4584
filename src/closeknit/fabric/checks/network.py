"""Checks for multi-node jobs that would not reach the RDMA network."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any

from closeknit.apis import keys, kinds
from closeknit.apis.kinds import describe
from closeknit.apis.meta import Object
from closeknit.apis.workload import Workload
from closeknit.fabric.checks.codes import Errors, Warnings
from closeknit.fabric.checks.context import CheckContext, Problem, is_rdma, problem
from closeknit.jobs import is_job
from closeknit.model import Gang, Node, count_gpus
from closeknit.model.text import listing

_HCA, _IFNAME = "NCCL_IB_HCA", "NCCL_SOCKET_IFNAME"
_MULTUS, _GKE = "k8s.v1.cni.cncf.io/networks", "networking.gke.io/interfaces"
_MAX_DEPTH = 12


@dataclass(frozen=True)
class _Template:
    variables: tuple[tuple[str, str], ...]
    host_network: bool
    interfaces: frozenset[str] | None
    """The pod's interfaces without hostNetwork. None if a resource claim may add others."""
    reaches_devices: bool
    """Whether it gets to RDMA devices in some other way than by asking for them."""


class Settings:
    """The network settings of each job's pod templates, such as NCCL's variables.

    They are read from the whole documents, because the model keeps no environment variable.
    """

    def __init__(self) -> None:
        self.templates: dict[str, list[_Template]] = {}

    def note(self, obj: Object, document: Any) -> None:
        if is_job(obj) or isinstance(obj, Workload):
            self.templates[describe(obj)] = list(map(_template, _pod_templates(document, 0)))


def _items(value: Any) -> list[dict[str, Any]]:
    return [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []


def _at(value: Any, *path: str) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _pod_templates(value: Any, depth: int) -> Iterator[dict[str, Any]]:
    """The pod templates in a document, found by their shape so that any kind of job works."""
    if _at(value, "spec", "containers"):
        yield value
    elif depth < _MAX_DEPTH:
        for inner in value.values() if isinstance(value, dict) else _items(value):
            yield from _pod_templates(inner, depth + 1)


def _template(template: dict[str, Any]) -> _Template:
    spec, containers = template["spec"], _items(template["spec"]["containers"])
    variables = tuple(
        (each["name"], str(each["value"]))
        for container in containers
        for each in _items(container.get("env"))
        if each.get("name") in (_HCA, _IFNAME)
        and each.get("value")
        and "$(" not in str(each["value"])
    )
    added = _added_interfaces(_at(template, "metadata", "annotations"))
    mounts = (str(_at(volume, "hostPath", "path")) for volume in _items(spec.get("volumes")))
    claims = bool(spec.get("resourceClaims"))
    privileged = any(_at(each, "securityContext", "privileged") for each in containers)
    return _Template(
        variables,
        bool(spec.get("hostNetwork")),
        None if claims else frozenset({"eth0", "lo", *added}),
        claims or privileged or bool(added) or any("infiniband" in path for path in mounts),
    )


def _added_interfaces(annotations: Any) -> list[str]:
    """The names of a pod's extra interfaces. Multus numbers unnamed ones from net1."""
    found = []
    for key in (_MULTUS, _GKE):
        text = str(_at(annotations, key) or "")
        named = [each.partition("@")[2].strip() for each in text.split(",") if each.strip()]
        with suppress(ValueError, RecursionError):
            networks = _items(json.loads(text))
            named = [each.get("interface") or each.get("interfaceName") or "" for each in networks]
        found += [str(name) or f"net{number}" for number, name in enumerate(named, 1)]
    return found


def problems(context: CheckContext, settings: Settings) -> Iterator[Problem]:
    pool_of = cache(lambda *flavors: _Pool(context, context.gpu_nodes(flavors)))
    alike = defaultdict(list)
    for gang in context.gangs:
        pool = pool_of(*context.flavors_of(gang))
        if pool.needs_several(gang):
            templates = settings.templates.get(describe(context.cluster.jobs[gang.key].subject), [])
            for finding in dict.fromkeys(_findings(gang, templates, pool)):
                alike[finding].append(gang.ref)
    for (code, text, fix), refs in alike.items():
        yield problem(code, text, fix, refs)


class _Pool:
    """The nodes that a job may get."""

    def __init__(self, context: CheckContext, nodes: list[Node]) -> None:
        members = {node.name for node in nodes}
        metas = [n.metadata for n in context.inventory.of(kinds.NODE) if n.metadata.name in members]

        def annotated(key: str) -> set[str]:
            lists = (meta.annotations.get(key, "").split(",") for meta in metas)
            return {name.strip() for each in lists for name in each} - {""}

        self.adapters, self.interfaces = annotated(keys.ADAPTERS), annotated(keys.INTERFACES)
        offered = {key for node in nodes for key, amount in node.allocatable.items() if amount}
        self.devices = sorted(filter(is_rdma, offered))
        self._most_gpus = max((count_gpus(node.allocatable) for node in nodes), default=0)

    def needs_several(self, gang: Gang) -> bool:
        return gang.gpus > self._most_gpus > 0


def _findings(
    gang: Gang, templates: list[_Template], pool: _Pool
) -> Iterator[tuple[Errors | Warnings, str, str]]:
    asks = any(is_rdma(resource) for each in gang.pod_sets for resource in each.requests)
    if pool.devices and not asks and not any(each.reaches_devices for each in templates):
        text = (
            f"NCCL will fall back to TCP, because the nodes offer {listing(pool.devices)} and "
            "these jobs request no RDMA device"
        )
        yield Warnings.NO_RDMA, text, f"Add {pool.devices[0]} to the container's limits."
    for template in templates:
        for variable, value in template.variables:
            known: frozenset[str] | set[str] | None = pool.adapters
            if variable == _IFNAME:
                known = pool.interfaces if template.host_network else template.interfaces
            if known and not _selects(value, known):
                text = (
                    f"{variable}={value} selects none of {listing(sorted(known), 12)} in these jobs"
                )
                yield Errors.UNKNOWN_ADAPTER, text, "Name one of those, or leave it unset."
            elif known is not None and not known:
                key = keys.ADAPTERS if variable == _HCA else keys.INTERFACES
                text = (
                    f"No Node lists its network devices, so {variable}={value} cannot be checked "
                    "in these jobs"
                )
                how = "Import nvidia-smi topo -m, or annotate" if variable == _HCA else "Annotate"
                yield Warnings.UNCHECKED_ADAPTER, text, f"{how} the Nodes with {key}."


def _selects(value: str, known: frozenset[str] | set[str]) -> bool:
    """Whether an NCCL list matches a known name.

    Its items are prefixes, or exact names after `=`. `^` excludes them, and `:` starts a port.
    """
    excludes, exact = value.startswith("^"), value.removeprefix("^").startswith("=")
    listed = [each.partition(":")[0] for each in value.lstrip("^=").split(",") if each]
    matched = {
        n for n in known for each in listed if n == each or (not exact and n.startswith(each))
    }
    return bool(known - matched if excludes else matched)

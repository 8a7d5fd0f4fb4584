"""Turns the tiers that Volcano's jobs ask for into the levels of a Topology."""

from collections.abc import Iterable

import msgspec
from msgspec.structs import replace

from closeknit.apis import keys, volcano
from closeknit.apis.core import Affinity, PodAffinityTerm, PodSpec, PodTemplate
from closeknit.apis.jobs import PodGang
from closeknit.apis.kueue import Topology
from closeknit.apis.meta import LabelSelector, Object
from closeknit.apis.scalars import FieldError, shown
from closeknit.apis.volcano import NetworkTopology, Tier, TierRequest
from closeknit.apis.workload import PodSet
from closeknit.model import HOSTNAME, is_gpu
from closeknit.model.text import listing

_GROUP = f"{keys.OURS}network-topology"


class _Unresolved(Exception):
    """A hard `networkTopology` names a tier that stands for no one level."""


class Tiers:
    """The tiers of the cluster's Topologies.

    Those with the annotation `closeknit.dev/tiers` count alone, if there are any. In the others,
    the level above the hostname is tier 1, and a level is named by its key or by the key's end.
    """

    def __init__(self) -> None:
        self._declared: dict[str, tuple[Tier, ...]] = {}
        self._counted: dict[str, tuple[Tier, ...]] = {}

    def put(self, topology: Topology) -> bool:
        """Returns whether anything has changed. Raises FieldError."""
        name, levels = topology.metadata.name, [each.node_label for each in topology.spec.levels]
        before = self._declared.get(name), self._counted.get(name)
        if (text := topology.metadata.annotations.get(volcano.TIERS)) is not None:
            self._declared[name] = _parse(text, levels)
        else:
            self._declared.pop(name, None)
        upwards = (level for level in reversed(levels) if level != HOSTNAME)
        self._counted[name] = tuple(
            Tier(tier, level, level.rpartition("/")[2]) for tier, level in enumerate(upwards, 1)
        )
        return before != (self._declared.get(name), self._counted[name])

    def delete(self, name: str) -> None:
        self._declared.pop(name, None)
        self._counted.pop(name, None)

    def applied(self, job: Object, pod_sets: tuple[PodSet, ...]) -> tuple[PodSet, ...]:
        """The job's pod sets with the annotations that its tiers stand for, if those are known."""
        try:
            return self._apply(job, pod_sets)
        except _Unresolved:
            return pod_sets

    def problem(self, job: Object | None) -> str | None:
        """Why the job's tiers cannot be turned into levels, as a sentence, or None."""
        try:
            if isinstance(job, PodGang):
                self._apply(job, job.pod_sets)
        except _Unresolved as error:
            return str(error)
        return None

    def _apply(self, job: Object, pod_sets: tuple[PodSet, ...]) -> tuple[PodSet, ...]:
        if not (isinstance(job, PodGang) and job.tiers):
            return pod_sets
        whole = next(iter(job.tiers.values())).whole
        slices = {name: self._bound(each.slices) for name, each in job.tiers.items()}
        required = self._bound(whole)
        tier = required or self._preferred(whole, filter(None, slices.values()))
        # A preference must not tie a task that has no GPUs to the flavor of those that have.
        together = [s.name for s in pod_sets if required or _has_gpus(s.template.spec)]
        edited = []
        for each in pod_sets:
            asks, layer = job.tiers.get(each.name, TierRequest()), slices.get(each.name)
            notes = {keys.REQUIRED if required else keys.PREFERRED: tier.level} if tier else {}
            if tier and each.name in together and len(together) > 1:
                notes[keys.GROUP] = _GROUP
            implied = layer and required and layer.tier >= required.tier
            if layer and not implied and 1 < asks.slice_size <= each.count:
                notes |= {keys.SLICE_LEVEL: layer.level, keys.SLICE_SIZE: str(asks.slice_size)}
            spec = each.template.spec
            spec = _beside(spec, asks.joins, required.level) if asks.joins and required else spec
            edited.append(replace(each, template=_annotated(each.template, notes, spec)))
        return tuple(edited)

    def _trees(self) -> dict[str, tuple[Tier, ...]]:
        return self._declared or {name: own for name, own in self._counted.items() if own}

    def _bound(self, asked: NetworkTopology | None) -> Tier | None:
        """The widest tier that a hard request may span, or None if it may span the cluster."""
        if asked is None or not asked.binds:
            return None
        name, number, trees = asked.highest_tier_name, asked.highest_tier_allowed, self._trees()
        found: dict[str, Tier | None] = {}
        for topology, tiers in trees.items():
            if number is None:
                fitting = [each for each in tiers if name in (each.name, each.level)]
            else:
                fitting = [each for each in tiers if each.tier <= number]
            if fitting:
                # Above the top tier, Volcano has one HyperNode that holds every node.
                above = number is not None and all(each.tier < number for each in tiers)
                found[topology] = None if above else max(fitting, key=lambda each: each.tier)
        what = f"the tier {shown(name)}" if number is None else f"tier {number}"
        if not found:
            raise _Unresolved(
                f"Its networkTopology names {what}, which no Topology has. Import the HyperNodes "
                f"with `closeknit topology import`, or give a Topology the annotation "
                f"{volcano.TIERS}."
            )
        if len({each and each.level for each in found.values()}) > 1:
            raise _Unresolved(
                f"Its networkTopology names {what}, which is a different level in the Topologies "
                f"{listing(sorted(found))}. Give only one of them the annotation {volcano.TIERS}."
            )
        return found[min(found)]

    def _preferred(self, asked: NetworkTopology | None, slices: Iterable[Tier]) -> Tier | None:
        """The level for a request that is no constraint. As in Volcano, its tier does not count."""
        lowest = [min(tiers, key=lambda each: each.tier) for tiers in self._trees().values()]
        if asked is None or len({each.level for each in lowest}) != 1:
            return None
        return max((lowest[0], *slices), key=lambda each: each.tier)


def _parse(text: str, levels: list[str]) -> tuple[Tier, ...]:
    try:
        tiers = msgspec.json.decode(text, type=tuple[Tier, ...])
    except (msgspec.DecodeError, RecursionError):
        tiers = ()
    if not tiers:
        example = '[{"tier": 1, "name": "rack", "level": "example.com/rack"}]'
        raise FieldError(volcano.TIERS, f"{shown(text)} is not a JSON list such as {example}")
    if unknown := [each.level for each in tiers if each.level not in levels]:
        raise FieldError(volcano.TIERS, f"{shown(unknown[0])} is not among spec.levels")
    depths = [levels.index(each.level) for each in sorted(tiers, key=lambda each: -each.tier)]
    if depths != sorted(depths):
        raise FieldError(volcano.TIERS, "a higher tier must stand for a wider level")
    return tiers


def _has_gpus(spec: PodSpec) -> bool:
    asked = (each.resources for each in spec.containers)
    return any(is_gpu(name) for each in asked for name in (*each.requests, *each.limits))


def _beside(spec: PodSpec, gang: str, level: str) -> PodSpec:
    affinity = spec.affinity or Affinity()
    near = PodAffinityTerm(level, LabelSelector({keys.GANG: gang}))
    terms = replace(affinity.pod_affinity, required=(*affinity.pod_affinity.required, near))
    return replace(spec, affinity=replace(affinity, pod_affinity=terms))


def _annotated(template: PodTemplate, notes: dict[str, str], spec: PodSpec) -> PodTemplate:
    meta = template.metadata
    if notes and (own := [key for key in keys.TEMPLATE_ANNOTATIONS if key in meta.annotations]):
        raise _Unresolved(f"It has a networkTopology, and its pods have {own[0]}. Keep only one.")
    return PodTemplate(replace(meta, annotations=meta.annotations | notes), spec)

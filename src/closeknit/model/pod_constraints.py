"""Placement constraints beyond room and node labels: pod affinity, spread and NUMA alignment."""

from typing import NamedTuple, TypeAlias

from msgspec import Struct

from closeknit.model.selectors import Requirement, Selector
from closeknit.model.values import Resources

NOTHING = Selector((Requirement("", "In"),))

_EXCLUSIVE = "exclusive:"
CHANNEL = f"{_EXCLUSIVE}the ComputeDomain channel"

Aligned: TypeAlias = tuple[Resources, ...]
"""For each container of a pod, what the kubelet aligns to NUMA zones."""


def host_port(port: int, protocol: str) -> str:
    return f"{_EXCLUSIVE}host port {port}/{protocol}"


def exclusive(resource: str) -> str | None:
    """The name in words of a resource that each node has one of, and that quota ignores."""
    return resource[len(_EXCLUSIVE) :] if resource.startswith(_EXCLUSIVE) else None


class PodQuery(Struct, frozen=True, cache_hash=True):
    """The pods that an affinity term or a spread constraint selects."""

    selector: Selector
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None
    """Adds the namespaces that it selects."""

    def __str__(self) -> str:
        def spell(need: Requirement) -> str:
            if need.operator == "In" and len(need.values) == 1:
                return f"{need.key}={need.values[0]}"
            return f"{need.key} {need.operator} {','.join(need.values)}".strip()

        if self.selector == NOTHING:
            return "no pods"
        needs = ", ".join(map(spell, self.selector.requirements))
        return f"pods with {needs}" if needs else "all pods"


class PodTerm(Struct, frozen=True):
    """One term of a pod affinity or anti-affinity."""

    key: str
    pods: PodQuery
    meaning: str = ""
    """What a term that closeknit added itself stands for, in the user's words."""


class WeightedTerm(NamedTuple):
    """One term of a preferred pod anti-affinity."""

    weight: int
    term: PodTerm


class Spread(Struct, frozen=True):
    """A topologySpreadConstraint. `binding` means DoNotSchedule."""

    key: str
    pods: PodQuery
    max_skew: int = 1
    binding: bool = True
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class PodRules(Struct, frozen=True, cache_hash=True):
    """A pod's affinity and anti-affinity to other pods, and its spread constraints."""

    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    shuns: tuple[WeightedTerm, ...] = ()
    """Its preferred anti-affinity, which only breaks ties."""

    @property
    def constrain(self) -> bool:
        """Whether there is more than `shuns`."""
        return bool(self.affinity or self.anti_affinity or self.spread)


class Zone(Struct, frozen=True):
    """The resources of one NUMA zone of a node."""

    capacity: Resources
    allocatable: Resources
    available: Resources


class Alignment(Struct, frozen=True, cache_hash=True):
    """A node's NUMA zones as last reported, in order, and its kubelet's topology policy."""

    zones: tuple[Zone, ...]
    policy: str = "none"
    whole_pods: bool = False

    @property
    def strict(self) -> bool:
        return self.policy in ("restricted", "single-numa-node")


class NodeZones(Struct, frozen=True):
    """A NodeResourceTopology: the NUMA report of one node."""

    name: str
    """The name of the node."""
    alignment: Alignment

"""Converts a TopologyPolicy, whose weighted levels a job can use in place of a Topology."""

from collections.abc import Iterable
from contextlib import suppress

from msgspec.structs import replace

from closeknit.apis.policy import TopologyPolicy
from closeknit.apis.scalars import FieldError
from closeknit.convert.objects.topology_requests import check_label_key
from closeknit.model import HOSTNAME, Mode, Topology, TopologyRequest


def to_policy_request(policy: TopologyPolicy) -> TopologyRequest:
    """The topology request of a job that names this policy.

    Of two levels with one weight, the one listed first is the closer. Raises FieldError.
    """
    listed = policy.spec.levels
    for index, level in enumerate(listed):
        field = f"spec.levels[{index}].labelKey"
        check_label_key(level.label_key, field)
        if any(each.label_key == level.label_key for each in listed[:index]):
            raise FieldError(field, f"{level.label_key} is listed twice; keep one")
    widest_first = sorted(listed, key=lambda level: -level.weight)[::-1]
    keys = tuple(level.label_key for level in widest_first)
    if not keys:
        raise FieldError("spec.levels", "it is empty; list at least one level")
    if HOSTNAME in keys[:-1]:
        raise FieldError("spec.levels", f"nothing is closer than {HOSTNAME}; weight it highest")
    weights = tuple(level.weight for level in widest_first)
    return TopologyRequest(Mode.PREFERRED, keys[-1], levels=keys, weights=weights)


def levels_by_policy(policies: Iterable[TopologyPolicy]) -> dict[str, tuple[str, ...]]:
    """Each valid policy's levels, widest first. An invalid policy is reported elsewhere."""
    found = {}
    for policy in policies:
        with suppress(FieldError):
            found[policy.metadata.name] = to_policy_request(policy).levels
    return dict(sorted(found.items()))


def as_topology(name: str, levels: tuple[str, ...]) -> Topology:
    """A Topology with a policy's levels, for drawing the cluster map."""
    return Topology(name, tuple(dict.fromkeys((*levels, HOSTNAME))))


def under_policy(asked: TopologyRequest, policy: TopologyRequest) -> TopologyRequest:
    """The policy's request, with a pod set's own annotations applied to the policy's levels."""
    mode = asked if asked.mode else policy
    return replace(policy, mode=mode.mode, level=mode.level, slices=asked.slices, group=asked.group)

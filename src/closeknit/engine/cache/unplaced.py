"""The parts of a gang that are admitted on quota alone, and ask nothing of the nodes."""

from dataclasses import replace

from closeknit.engine.quota.config import Config
from closeknit.engine.quota.flavor_assigner import FlavorAssignment, PodSetFlavors


def is_quota_only(config: Config, part: PodSetFlavors) -> bool:
    """Whether a pod set has a quota-only flavor, and no topology to be placed by."""
    flavors = (config.flavors[name] for name in part.flavors.values())
    return not part.request.pod.levels and any(flavor.quota_only for flavor in flavors)


def without_quota_only(config: Config, flavors: FlavorAssignment) -> FlavorAssignment:
    """The same quota, with requests for only those pod sets that need nodes."""
    left = {part.request.name for part in flavors.pod_sets if is_quota_only(config, part)}
    requests = tuple(request for request in flavors.requests if request.name not in left)
    return replace(flavors, requests=requests) if left else flavors

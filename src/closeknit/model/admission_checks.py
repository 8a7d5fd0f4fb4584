"""Admission checks: conditions that others set on a gang, between its quota and its nodes."""

from collections.abc import Collection

from msgspec import Struct

from closeknit.model.refusals import Refusal
from closeknit.model.values import NO_LABELS, FrozenMap, Labels, Resources


class AdmissionCheck(Struct, frozen=True):
    """A Kueue AdmissionCheck."""

    name: str
    problem: str | None = None
    """Why it is not active. A queue that names it then admits nothing."""
    config: str | None = None
    """Its ProvisioningRequestConfig, if closeknit answers it by asking an autoscaler for nodes."""


class CheckRule(Struct, frozen=True):
    """An entry of a ClusterQueue's `admissionChecksStrategy`."""

    check: str
    flavors: tuple[str, ...] = ()
    """Those that it applies to. Empty for all."""

    def applies_to(self, flavors: Collection[str]) -> bool:
        return not self.flavors or any(name in flavors for name in self.flavors)


class ProvisioningConfig(Struct, frozen=True):
    """A Kueue ProvisioningRequestConfig: how to ask an autoscaler for a gang's nodes."""

    name: str
    class_name: str
    parameters: FrozenMap[str] = NO_LABELS
    managed_resources: tuple[str, ...] = ()
    retries: int = 3
    backoff: int = 60
    max_backoff: int = 1800
    merge_policy: str | None = None
    selectors: Labels = NO_LABELS
    """Node label keys, each with the detail of the autoscaler's answer that gives its value."""

    def covers(self, requests: Resources) -> bool:
        """Whether nodes are requested for such a pod."""
        return not self.managed_resources or any(map(requests.get, self.managed_resources))


class CheckState(Struct, frozen=True):
    """What one check has said of one gang."""

    name: str
    passed: bool = False
    message: str = ""


class AwaitingChecks(Refusal, frozen=True):
    """The gang holds quota, and some of its admission checks have not passed."""

    reason = "UnsatisfiedAdmissionChecks"
    queue: str
    checks: tuple[CheckState, ...]

    def message(self) -> str:
        waits = (
            f"It waits for AdmissionCheck {each.name}{': ' * bool(each.message)}"
            f"{each.message.rstrip('.')}."
            for each in self.checks
        )
        return " ".join((f"Its quota is reserved in ClusterQueue {self.queue}.", *waits))


class AwaitingNodes(Refusal, frozen=True):
    """An autoscaler has granted the gang's nodes, and those that have come do not hold it yet."""

    reason = "PendingDelayedTopologyRequests"
    lack: Refusal

    def message(self) -> str:
        opening = "Its admission checks have passed, and it waits for the autoscaler's nodes."
        return f"{opening} {self.lack.message()}"

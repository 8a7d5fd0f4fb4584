"""Turns Kueue's Configuration into the spec of a SchedulerPolicy that behaves the same."""

from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import msgspec

from closeknit.apis import keys
from closeknit.apis.meta import Wire
from closeknit.errors import InputError
from closeknit.model.text import listing

_GROUP = "config.kueue.x-k8s.io"
_POD_FRAMEWORKS = ("pod", "deployment", "statefulset", "leaderworkerset.x-k8s.io/leaderworkerset")
_NO_TIMEOUT = "DisableWaitForPodsReady"
_TEN_YEARS = "3650d"
_OF_ITS_PROCESS = (
    *("namespace", "webhook", "internalCertManagement", "tls", "health", "metrics"),
    *("pprofBindAddress", "controller", "clientConnection", "visibilityServer"),
)
_Tree = dict[str, Any]


class _Election(Wire, frozen=True):
    leader_elect: bool = True
    resource_name: str = keys.KUEUE_LEASE


class _Integrations(Wire, frozen=True):
    frameworks: tuple[str, ...] = ("batch/job",)
    external_frameworks: tuple[str, ...] = ()
    label_keys_to_copy: tuple[str, ...] = ()


class _Configuration(Wire, frozen=True):
    api_version: str
    kind: str
    leader_election: _Election = _Election()
    integrations: _Integrations = _Integrations()
    manage_jobs_without_queue_name: bool = False
    managed_jobs_namespace_selector: _Tree | None = None
    wait_for_pods_ready: _Tree | None = None
    fair_sharing: _Tree | None = None
    admission_fair_sharing: _Tree | None = None
    resources: _Tree | None = None
    feature_gates: dict[str, bool] = msgspec.field(default_factory=dict)


@dataclass
class Translation:
    """A policy's spec, and what of Kueue's Configuration it does not carry over."""

    spec: _Tree
    frameworks: tuple[str, ...]
    has_usual_lease: bool
    """Whether closeknit can tell by Kueue's lease that it is running."""
    blockers: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)

    @property
    def queues_pods(self) -> bool:
        return any(name in _POD_FRAMEWORKS for name in self.frameworks)


def default_configuration() -> _Tree:
    return {"apiVersion": f"{_GROUP}/v1beta2", "kind": "Configuration"}


def translate(tree: Any, namespace: str, gates: dict[str, bool]) -> Translation:
    """`namespace` is Kueue's own, and `gates` are from its command line. Raises InputError."""
    try:
        given = {k: v for k, v in tree.items() if v is not None} if isinstance(tree, dict) else tree
        config = msgspec.convert(deepcopy(given), _Configuration)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from None
    if config.kind != "Configuration" or not config.api_version.startswith(_GROUP):
        raise InputError(
            f"it is a {config.kind} of {config.api_version}, not Kueue's Configuration"
        )
    gates, old = config.feature_gates | gates, config.api_version.endswith("/v1beta1")
    usual = config.leader_election == _Election()
    # Kueue holds no nodes for a job that waits.
    spec = {"reservation": {"enabled": False}, **_timeouts(config, old, gates)}
    found = Translation(spec, config.integrations.frameworks, usual)
    if (fair := config.fair_sharing) is not None and (fair.get("enable") or not old):
        strategies = fair.get("preemptionStrategies")
        spec["fairSharing"] = {"enabled": True}
        spec["fairSharing"] |= {"preemptionStrategies": strategies} if strategies else {}
    if config.admission_fair_sharing is not None:
        spec["admissionFairSharing"] = {"usageHalfLifeTime": "0s"} | config.admission_fair_sharing
    if config.resources:
        spec["resources"] = _whole_devices(config.resources, found)
    _managed_jobs(config, namespace, found)
    read = {each.encode_name for each in msgspec.structs.fields(_Configuration)}
    lost = sorted(given.keys() - read - set(_OF_ITS_PROCESS))
    lost += ["integrations.labelKeysToCopy"] * bool(config.integrations.label_keys_to_copy)
    lost += (f"feature gate {name}" for name in sorted(gates) if name != _NO_TIMEOUT)
    if lost:
        found.warnings.append(f"Not carried over from Kueue: {listing(lost, len(lost))}.")
    if outside := config.integrations.external_frameworks:
        found.warnings.append(
            f"Other controllers integrate {listing(outside)} with Kueue. closeknit admits their "
            "Workloads, but does not remove topology gates from their pods."
        )
    return found


def _timeouts(config: _Configuration, old: bool, gates: dict[str, bool]) -> _Tree:
    """Kueue's defaults are spelt out, since closeknit's own are others."""
    if gates.get(_NO_TIMEOUT):
        return {"waitForPodsReady": {"timeout": _TEN_YEARS, "recoveryTimeout": "0s"}}
    ready = {k: v for k, v in (config.wait_for_pods_ready or {}).items() if v is not None}
    if config.wait_for_pods_ready is None or (old and not ready.pop("enable", False)):
        # Older releases of Kueue then never look at readiness, so running must be enough.
        return {"timeouts": {"start": "30m"}}
    if old:
        ready = {"timeout": "5m", "blockAdmission": True} | ready
    if ready.get("timeout") in (None, "0", "0s"):
        ready["timeout"] = "30m"
    if isinstance(strategy := ready.get("requeuingStrategy", {}), dict):
        ready["requeuingStrategy"] = {"timestamp": "Eviction"} | strategy
    return {"waitForPodsReady": ready}


def _whole_devices(resources: _Tree, found: Translation) -> _Tree:
    mappings = resources.get("deviceClassMappings")
    for each in mappings if isinstance(mappings, list) else ():
        if isinstance(each, dict) and each.pop("sources", None):
            found.blockers.append(
                f"Kueue counts {each.get('name')} in parts of a device, and closeknit would count "
                "whole devices. Remove that mapping's sources, and change its quotas to match."
            )
    return resources


def _managed_jobs(config: _Configuration, namespace: str, found: Translation) -> None:
    selector = config.managed_jobs_namespace_selector
    if selector:
        found.warnings.append(
            "closeknit queues a job that has the queue label in any namespace, even one that "
            "managedJobsNamespaceSelector leaves out."
        )
    if not config.manage_jobs_without_queue_name:
        return
    others = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [namespace]}
    found.spec["manageJobsWithoutQueueName"] = True
    found.spec["managedJobsNamespaceSelector"] = (
        {"matchExpressions": [others]} if selector is None else selector
    )
    if found.queues_pods:
        found.warnings.append(
            "Kueue also holds back plain pods that name no queue, and closeknit holds back only "
            f"jobs. To keep such pods from GPUs, label their namespaces {keys.QUEUED_ONLY}=true."
        )

"""The queues, flavors and policy in force, and whether a gang's queue can admit it at all."""

from collections.abc import Collection
from typing import Any, TypeAlias

from closeknit.engine.quota.accounts import Accounts
from closeknit.model import (
    ClusterQueue,
    Cohort,
    DisruptionBudget,
    Flavor,
    Gang,
    LocalQueue,
    Misconfigured,
    Namespace,
    Policy,
    PreemptionConfig,
    Refusal,
    StopPolicy,
    Suspended,
    Topology,
)
from closeknit.model.admission_checks import AdmissionCheck, ProvisioningConfig
from closeknit.model.preemption_rules import PreemptionRule
from closeknit.model.text import dangling

Setting: TypeAlias = (
    Topology
    | Flavor
    | ClusterQueue
    | Cohort
    | LocalQueue
    | Namespace
    | PreemptionConfig
    | AdmissionCheck
    | ProvisioningConfig
    | DisruptionBudget
    | Policy
)

NO_QUEUE = ClusterQueue("")
"""The queue of the gangs that run without quota. It has no flavors, and preempts nobody."""


class Config:
    """The current queues, flavors, policy and other settings, by name."""

    def __init__(self) -> None:
        self.policy = Policy()
        self.topologies: dict[str, Topology] = {}
        self.flavors: dict[str, Flavor] = {}
        self.queues: dict[str, ClusterQueue] = {NO_QUEUE.name: NO_QUEUE}
        self.cohorts: dict[str, Cohort] = {}
        self.local_queues: dict[tuple[str, str], LocalQueue] = {}
        self.namespaces: dict[str, Namespace] = {}
        self.preemption_configs: dict[str, PreemptionConfig] = {}
        self.checks: dict[str, AdmissionCheck] = {}
        self.provisioning: dict[str, ProvisioningConfig] = {}
        self.budgets: dict[tuple[str, str], DisruptionBudget] = {}
        self.accounts = Accounts([NO_QUEUE], {})
        self._routes: dict[tuple[str, str], ClusterQueue | Refusal] = {}

    def set(self, setting: Setting, *, present: bool) -> bool:
        """Returns whether anything changed."""
        if isinstance(setting, Policy):
            old, self.policy = self.policy, setting if present else Policy()
            return old != self.policy
        tables: dict[type, dict[Any, Any]] = {
            Topology: self.topologies,
            Flavor: self.flavors,
            ClusterQueue: self.queues,
            Cohort: self.cohorts,
            LocalQueue: self.local_queues,
            Namespace: self.namespaces,
            PreemptionConfig: self.preemption_configs,
            AdmissionCheck: self.checks,
            ProvisioningConfig: self.provisioning,
            DisruptionBudget: self.budgets,
        }
        table = tables[type(setting)]
        namespaced = isinstance(setting, LocalQueue | DisruptionBudget)
        key = (getattr(setting, "namespace", ""), setting.name) if namespaced else setting.name
        if table.get(key) == (setting if present else None):
            return False
        if present:
            table[key] = setting
        else:
            del table[key]
        self._routes.clear()
        return True

    def route(self, namespace: str, local_queue: str) -> ClusterQueue | Refusal:
        key = namespace, local_queue
        route = self._routes.get(key)
        if route is None:
            route = self._routes[key] = self._route(namespace, local_queue)
        return route

    def _route(self, namespace: str, name: str) -> ClusterQueue | Refusal:
        if not name:
            return NO_QUEUE
        local = self.local_queues.get((namespace, name))
        if local is None:
            return Misconfigured(f"LocalQueue {name} does not exist in namespace {namespace}.")
        queue = self.queues.get(local.cluster_queue)
        if queue is None:
            missing = f"ClusterQueue {local.cluster_queue}"
            return Misconfigured(dangling(missing, f"LocalQueue {name}"))
        if local.stop is not StopPolicy.NONE:
            return Suspended(f"LocalQueue {name} is stopped: its stopPolicy is {local.stop}.")
        if fault := self.fault(queue):
            return Suspended(fault[1]) if fault[0] == "Stopped" else Misconfigured(fault[1])
        if queue.namespace_selector is None:
            return Misconfigured(
                f"ClusterQueue {queue.name} has no spec.namespaceSelector, so it admits nobody. "
                "Set it to {} to admit every namespace."
            )
        if not queue.namespace_selector.matches(self.namespace_labels(namespace)):
            return Misconfigured(
                f"Namespace {namespace} does not match the spec.namespaceSelector of "
                f"ClusterQueue {queue.name}."
            )
        return queue

    def namespace_labels(self, name: str) -> dict[str, str]:
        known = self.namespaces.get(name)
        return {**(known.labels if known else {}), "kubernetes.io/metadata.name": name}

    def fault(self, queue: ClusterQueue) -> tuple[str, str] | None:
        """Why a queue admits nothing: Kueue's name for it, and a sentence."""
        who = f"ClusterQueue {queue.name}"
        if queue.stop is not StopPolicy.NONE:
            return "Stopped", f"{who} is stopped: its stopPolicy is {queue.stop}."
        if queue.problem:
            return "Invalid", f"{who} admits nothing: {queue.problem}"
        if fault := self.accounts.faults.get(queue.cohort or ""):
            return fault[0], f"{who} is under cohorts {fault[1]}."
        for name in (name for group in queue.resource_groups for name in group.flavors):
            flavor, what = self.flavors.get(name), f"ResourceFlavor {name}"
            if flavor is None:
                return "FlavorNotFound", dangling(what, who)
            if flavor.topology and flavor.topology not in self.topologies:
                return "TopologyNotFound", dangling(f"Topology {flavor.topology}", what)
        for name in (rule.check for rule in queue.checks):
            if name not in self.checks:
                return "AdmissionCheckNotFound", dangling(f"AdmissionCheck {name}", who)
            if problem := self.check_problem(name):
                text = f"{who} admits nothing: AdmissionCheck {name} {problem}."
                return "AdmissionCheckInactive", text
        return None

    def check_problem(self, name: str) -> str | None:
        """Why an AdmissionCheck that exists is not active."""
        check = self.checks[name]
        if check.config and check.config not in self.provisioning:
            return f"lacks its ProvisioningRequestConfig, {check.config}"
        return check.problem

    def provisioning_for(self, name: str) -> ProvisioningConfig | None:
        """The config of an AdmissionCheck that asks an autoscaler for nodes."""
        check = self.checks.get(name)
        return self.provisioning.get(check.config or "") if check else None

    def checks_for(self, queue: str, flavors: Collection[str], gang: Gang) -> list[str]:
        """The checks that a gang must wait for. One that would get it no nodes is left out."""
        rules = self.queues[queue].checks if queue in self.queues else ()
        return [
            name
            for name in sorted({rule.check for rule in rules if rule.applies_to(flavors)})
            if (asks := self.provisioning_for(name)) is None
            or any(asks.covers(each.requests) for each in gang.pod_sets)
        ]

    def defragments(self, queue: ClusterQueue) -> bool:
        config = self.preemption_configs.get(queue.preemption_config or "")
        return self.policy.defragmentation.enabled or bool(config and config.defragments)

    def preemption_rules(self, queue: ClusterQueue) -> tuple[PreemptionRule, ...]:
        """A PreemptionConfig only allows more, so it cannot narrow what the policy allows."""
        config = self.preemption_configs.get(queue.preemption_config or "")
        narrows = config and config.defragments and not self.policy.defragmentation.enabled
        return config.only if config and narrows else ()

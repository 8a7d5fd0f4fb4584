"""Whether the policy allows a recorded eviction or swap, at the time when it was decided."""

from collections import Counter, defaultdict
from itertools import pairwise
from typing import NamedTuple

from stagehand import condition

from chaos import fields as f

UNREADY_AFTER = 1
"""The test's `health.unreadyAfter`, in seconds."""
_OUTAGE_SHARE = 0.55


class _Standing(NamedTuple):
    faulty: bool
    cordoned: bool
    unready_since: float | None
    in_an_outage: bool


class Causes:
    def __init__(self, history, tally):
        self._history, self._tally = history, tally
        self._logged = defaultdict(dict)
        """The admissions and evictions in the controller's log, by Workload and time."""

    def see_nodes(self, revision):
        """Call it on each change of any node, since one more may make an outage."""
        history, nodes = self._history, self._history.now["Node"]
        down = sum(not f.holds(node, "Ready") for node in nodes.values())
        outage = down >= max(3, _OUTAGE_SHARE * len(nodes))
        for name in history.last["Node"]:
            standing = None
            if node := nodes.get(name):
                ready, cordoned = condition(node, "Ready"), node["spec"].get("unschedulable", False)
                since = None if f.holds(node, "Ready") else f.seconds(ready["lastTransitionTime"])
                standing = _Standing(f.holds(node, "CloseknitFaulty"), cordoned, since, outage)
            history.put("standing", name, revision, standing)

    def note_log(self, line):
        if line.get("event") in ("Admitted", "Evicted", "Finished"):
            self._logged[line["workload"].partition("/")[2]][f.seconds(line["time"])] = line

    def rest(self):
        admitted = {n for n, w in self._history.now["Workload"].items() if f.is_admitted(w)}
        for name in self._logged.keys() - admitted:
            del self._logged[name]

    def allows_eviction(self, workload, eviction, at):
        """`workload` is as it was while admitted."""
        history, cause = self._history, eviction.get("cause")
        nodes, views = set(f.nodes_in(workload)), history.job_views(f.job_name(workload), at)
        if cause == "NodeFailures":
            # Whoever removed a Ray head is judged by the check of stopped pods.
            pods = self._pod_views(workload, at)
            headless = any(f.name_of(pod).endswith("-head") and f.is_leaving(pod) for pod in pods)
            return headless or any(self.must_leave(workload, node, at) for node in nodes)
        if cause == "NodeDrained":
            drained = {f.node_of(p) for p in self._pod_views(workload, at) if f.is_drained(p)}
            return any(self.must_leave(workload, node, at) for node in nodes & drained)
        if cause == "JobSuspended":
            # Its user may have queued it again before any leader lived to write the eviction.
            since = history.job_views(f.job_name(workload), f.admitted_at(workload))
            return any(map(f.is_paused, since)) and any(map(f.is_suspended, views))
        if cause == "QueueChanged":
            return any(f.queue_of(job) != f.admitting_queue(workload) for job in views)
        if cause == "Resized":
            return self._was_resized(workload, at)
        # The pods of a deleted job keep its standing until they have gone.
        victims = views or [history.last["job"][f.job_name(workload)]]
        return self._allows_preemption(workload, victims, eviction, at)

    def must_leave(self, workload, node, at):
        """Whether the node has failed, or cannot take a pod that the gang still lacks there."""
        standings = self._standings(node, at)
        if any(
            not each or each.faulty or self._has_timed_out(node, each, at) for each in standings
        ):
            return True
        closed = any(each.cordoned or each.unready_since is not None for each in standings)
        # A gang that is not released yet is placed again if any of its nodes is closed.
        bound = sum(
            all(p and p["spec"].get("nodeName") == node and not f.is_leaving(p) for p in versions)
            for versions in self._history.all_views("Pod", at)
            if versions[-1] and self._history.gang_of(versions[-1]) == f.gang_uid(workload)
        )
        lacks = bound < f.nodes_in(workload).count(node)
        return lacks and (closed or self._is_crowded(workload, node, at))

    def _standings(self, node, at):
        return self._history.views("standing", node, at, "Node")

    def _has_timed_out(self, node, standing, at):
        """A node that had failed before an outage began stays failed."""
        if standing.unready_since is None or at < (due := standing.unready_since + UNREADY_AFTER):
            return False
        since = self._standings(node, due)
        return any(s and s.unready_since is not None and not s.in_an_outage for s in since)

    def _is_crowded(self, workload, node, at):
        """Whether kube-scheduler refuses its pod, or a deleted job's pods have been left there."""
        for pod in self._pod_views(workload, at):
            refused = condition(pod, "PodScheduled").get("reason") == "Unschedulable"
            if refused and f.node_of(pod) == node:
                return True
        pods = (p for each in self._history.all_views("Pod", at) for p in each if p)
        there = (p for p in pods if f.node_of(p) == node and f.is_live(p) and not f.is_leaving(p))
        return any(f.job_name(pod) not in self._history.now["job"] for pod in there)

    def _pod_views(self, workload, at):
        pods = (p for each in self._history.all_views("Pod", at) for p in each if p)
        own = (pod for pod in pods if f.job_name(pod) == f.job_name(workload))
        return [pod for pod in own if self._history.gang_of(pod) == f.gang_uid(workload)]

    def _was_resized(self, workload, at):
        """Only growth may stop pods that run, and never those of a replicated kind."""
        history, name = self._history, f.job_name(workload)
        kind = history.last["job"][name]["kind"]
        if kind in f.REPLICATED and name not in history.now["job"]:
            return True  # With its owner it has lost its shape, and its pods are about to go.
        sizes = list(map(f.size_of, history.job_views(name, f.admitted_at(workload))))
        if any(f.is_released(p) and not f.is_leaving(p) for p in history.pods_of(workload)):
            return kind in f.SUSPENDABLE and any(old < new for old, new in pairwise(sizes))
        # A pod group's shape is that of its pods, which come and go.
        return len(set(sizes)) > 1 or kind not in f.SUSPENDABLE

    def _allows_preemption(self, workload, victims, eviction, at):
        history, name, queue = self._history, f.displacer(eviction), f.admitting_queue(workload)
        claimants = history.job_views(name.partition("-")[0], at)
        waiting = [each for each in claimants if not f.has_ended(each)]
        if not (waiting and self._needs_room(name, at)):
            return False
        lead = max(map(f.priority_of, waiting)) - min(map(f.priority_of, victims))
        queues = set(map(f.queue_of, waiting))
        match eviction["cause"]:
            case "InClusterQueue":
                return lead > 0 and queue in queues
            case "InCohortReclamation":
                lenders = {history.cohort_of(each) for each in queues - {queue}}
                return history.cohort_of(queue) in lenders and self._was_borrowing(workload, at)
            case "Defragmentation":
                shielded = all(f.annotation(each, f.DO_NOT_EVICT) for each in victims)
                shielded = shielded or victims[0]["kind"] in f.BARE
                return lead > 0 and not shielded and self._was_enabled("defragmentation", at)
            case "BackfillEnded":
                return lead >= 0 and any(f.annotation(each, f.EVICTABLE) for each in victims)
        return False

    def _needs_room(self, gang, at):
        workloads = self._history.workloads(gang.partition("-")[0])
        admitted = [w for w in workloads if f.gang_name(w) == gang and f.is_admitted(w)]
        return all(any(self.must_leave(w, n, at) for n in f.nodes_in(w)) for w in admitted)

    def _was_enabled(self, feature, at):
        policies = filter(None, self._history.views("SchedulerPolicy", "default", at))
        return any(each["spec"].get(feature, {}).get("enabled") for each in policies)

    def _was_borrowing(self, victim, at):
        """Whether its queue's admissions were above its nominal quota.

        The Workloads alone cannot show that: an admission counts from its decision, and one that
        is soon undone is never written. So those in the controller's log count too.
        """
        history, queue, used = self._history, f.admitting_queue(victim), Counter()
        nominal, _ = f.quota_of(history.last["ClusterQueue"][queue])
        for workload in (w for each in history.all_views("Workload", at) for w in each if w):
            if f.admitting_queue(workload) == queue:
                used |= {f.name_of(workload): f.gpus_in(workload)}
        if used.total() > nominal:
            return True
        self._tally["reclaims that rest on an unwritten admission"] += 1
        # An eviction's time is that of its round of decisions, rounded down to the second.
        own = self._logged.get(f.name_of(victim), {}).items()
        end = min((t for t, line in own if t >= at and line["event"] == "Evicted"), default=at + 1)
        for name, lines in self._logged.items():
            first = max((time for time in lines if time < at), default=0)
            for line in (line for time, line in lines.items() if first <= time <= end):
                job = line["job"].partition("/")[2].partition("-")[0]
                admitted = (line["event"], line["clusterQueue"]) == ("Admitted", queue)
                if admitted and history.job_views(job, at):
                    used |= {name: line["gpus"]}
        return used.total() > nominal

"""Judges the cluster by what the API server has shown, and imports nothing of closeknit's.

`see` checks what must hold after every single write, and `unsettled` what must hold once faults
have stopped. The controller may act on old news, so a cause counts until the next `rest`.
"""

import re
from collections import Counter, defaultdict

from stagehand import INDEX, QUEUE, assigned_nodes, condition

GPU = "nvidia.com/gpu"
RACK = "example.com/rack"
HOSTNAME = "kubernetes.io/hostname"
PRIORITIES = {"high": 100, None: 0, "low": -100}
SUSPENDED_BY_USER = "example.com/suspended"
"""The test's users mark a Job with it in the write that suspends the Job."""


def holds(obj, type_):
    return condition(obj, type_).get("status") == "True"


def name_of(obj):
    return obj["metadata"]["name"]


def owner_of(obj):
    return next((each["name"] for each in obj["metadata"].get("ownerReferences", ())), None)


def gpus_of(pod):
    return int(pod["spec"]["containers"][0]["resources"]["limits"][GPU])


def queue_of(job):
    return job["metadata"]["labels"][QUEUE]


def priority_of(job):
    return PRIORITIES[job["metadata"]["labels"].get("kueue.x-k8s.io/priority-class")]


def is_over(job):
    return holds(job, "Complete") or holds(job, "Failed")


def is_live(pod):
    return pod["status"]["phase"] not in ("Succeeded", "Failed")


def is_released(pod):
    return not pod["spec"].get("schedulingGates")


def node_of(pod):
    return pod["spec"].get("nodeName") or pod["spec"].get("nodeSelector", {}).get(HOSTNAME)


def is_admitted(workload):
    return "admission" in workload.get("status", {}) and not holds(workload, "Finished")


def nodes_in(workload):
    """An admission that is written while its flavor is missing has them in a note instead."""
    noted = workload["status"].get("closeknit", {}).get("podSets", ())
    return assigned_nodes(workload) or [node for each in noted for node in each["nodes"]]


def is_fit(node):
    sound = holds(node, "Ready") and not holds(node, "CloseknitFaulty")
    return sound and not node["spec"].get("unschedulable")


def quota_of(queue):
    """Its nominal quota, and the most that it may use."""
    quota = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]
    nominal = int(quota["nominalQuota"])
    return nominal, nominal + int(quota.get("borrowingLimit", 0))


class Checker:
    """No name is used twice for a Job, and a node or queue that comes back is as it was."""

    def __init__(self):
        self.violations = []
        self.tally = Counter()
        self.now = defaultdict(dict)
        self._last = defaultdict(dict)
        """Deleted objects too."""
        self._causes = set()
        self._met = defaultdict(set)
        """The indexes that each Job has had a pod for since it was resumed, or has finished."""
        self._succeeded = defaultdict(set)
        self._begun = set()
        self._stopped = set()
        """Pods whose Job has been suspended or deleted in their time."""

    def see(self, kind, change, obj):
        name, gone = name_of(obj), change == "DELETED"
        old = self.now[kind].pop(name, None)
        self._last[kind][name] = obj
        if not gone:
            self.now[kind][name] = obj
        self._at = f"{kind} {name} at revision {obj['metadata']['resourceVersion']}"
        if gone:
            self._causes.add(("deleted", kind, owner_of(obj) if kind == "Workload" else name))
        if kind == "Node" and (gone or not is_fit(obj)):
            self._causes.add(("unfit", name))
        elif kind == "SchedulerPolicy":
            self._note_policy(obj)
        elif kind == "Job":
            self._see_job(old, obj, gone)
        elif kind == "Pod":
            self._see_pod(old, obj, gone)
        elif kind == "Workload" and not gone:
            self._see_workload(old, obj)

    def rest(self):
        """The controller has caught up, so what is over excuses nothing from here on."""
        self._causes.clear()
        self._note_borrowers()
        for policy in self.now["SchedulerPolicy"].values():
            self._note_policy(policy)

    def _fail(self, check, text):
        self.violations.append(f"{check}: {text} ({self._at})")

    def _note_policy(self, policy):
        if policy["spec"].get("defragmentation", {}).get("enabled"):
            self._causes.add("defragmentation")

    def _note_borrowers(self):
        for queue, used in self._usage().items():
            if used > quota_of(self._last["ClusterQueue"][queue])[0]:
                self._causes.add(("borrowing", queue))
        wanted = Counter()
        for job in self.now["Job"].values():
            size = 0 if is_over(job) else self._size(job)
            wanted[queue_of(job)] += size * gpus_of(job["spec"]["template"])
        for name, queue in self._last["ClusterQueue"].items():
            if wanted[name] > quota_of(queue)[0]:
                self._causes.add(("wanting", name))

    def _see_job(self, old, job, gone):
        name = name_of(job)
        by_user = SUSPENDED_BY_USER in job["metadata"].get("annotations", {})
        if by_user:
            self._causes.add(("suspended", name))
        if gone or job["spec"]["suspend"]:
            self._stopped |= {name_of(pod) for pod in self._pods(name)}
            self._begun.discard(name)
        if gone:
            return
        if not old:
            self._note_borrowers()
        if holds(job, "Failed") and not (old and holds(old, "Failed")):
            self._fail("job lost", "it has failed")
        was, is_ = old["spec"]["suspend"] if old else True, job["spec"]["suspend"]
        if was and not is_:
            self._met[name] = set()
            if not self._nodes(name) and ("deleted", "Workload", name) not in self._causes:
                self._fail("quota exceeded", "it was resumed with no admission")
        if is_ and not was and not by_user and self._nodes(name):
            self._fail("evicted without cause", "it was suspended while it was admitted")

    def _see_pod(self, old, pod, gone):
        name, node = owner_of(pod), node_of(pod)
        job = self.now["Job"].get(name)
        if not old:
            self._met[name].add(pod["metadata"]["labels"][INDEX])
            if job is None or job["spec"]["suspend"]:
                self._stopped.add(name_of(pod))
        if pod["status"]["phase"] == "Succeeded":
            self._succeeded[name].add(pod["metadata"]["labels"][INDEX])
        if not gone and is_released(pod) and not (old and is_released(old)):
            self._see_release(pod, job)
        deleted = gone or "deletionTimestamp" in pod["metadata"]
        ran = old and is_live(old) and is_released(old)
        if deleted and ran and "deletionTimestamp" not in old["metadata"]:
            excused = name_of(pod) in self._stopped or ("unfit", node) in self._causes
            if not excused and not is_over(job):
                self._fail("evicted without cause", f"it was deleted from {node}, which is fit")

    def _see_release(self, pod, job):
        self.tally["pods released"] += 1
        name, node = owner_of(pod), node_of(pod)
        if node not in self._nodes(name) and ("deleted", "Workload", name) not in self._causes:
            self._fail("quota exceeded", f"it was released to {node}, outside any admission")
        pods = [p for p in self.now["Pod"].values() if is_live(p) and is_released(p)]
        used = sum(gpus_of(each) for each in pods if node_of(each) == node)
        if node and used > self._room(node):
            self._fail("node overbooked", f"{node} has pods for {used} GPUs")
        if job and name not in self._begun and not job["spec"]["suspend"]:
            self._begun.add(name)
            if len(self._met[name] | self._succeeded[name]) < job["spec"]["parallelism"]:
                self._fail("partly released", "it was released before all its gang existed")

    def _see_workload(self, old, workload):
        before = nodes_in(old) if old and is_admitted(old) else []
        after = nodes_in(workload) if is_admitted(workload) else []
        if after and after != before:
            self._see_booking(workload, new=not before)
        if before and after and (left := Counter(after) - Counter(before)):
            self.tally["swaps"] += 1
            if not self._any_unfit(before):
                self._fail("evicted without cause", f"ranks moved to {sorted(left)} from fit nodes")
        if before and not after and not holds(workload, "Finished"):
            reason = condition(workload, "Evicted").get("reason")
            reason = condition(workload, "Preempted")["reason"] if reason == "Preempted" else reason
            self.tally[f"evictions: {reason}"] += 1
            if not self._has_cause(workload, reason, before):
                said = condition(workload, "Evicted").get("message")
                self._fail("evicted without cause", f"{reason}: {said}")

    def _see_booking(self, workload, new):
        self.tally["admissions"] += new
        for node, used in self._booked().items():
            if node in nodes_in(workload) and used > self._room(node):
                self._fail("node overbooked", f"{node} is promised {used} GPUs")
        self._note_borrowers()
        name, usage = workload["status"]["admission"]["clusterQueue"], self._usage()
        remade = ("deleted", "Workload", owner_of(workload)) in self._causes
        if usage[name] > quota_of(self._last["ClusterQueue"][name])[1]:
            self._fail("quota exceeded", f"queue {name} uses {usage[name]} GPUs")
        elif new and not remade and self._left_in_cohort(name, usage) < 0:
            self._fail("quota exceeded", f"the cohort of {name} uses {dict(usage)}")

    def _has_cause(self, workload, reason, nodes):
        victim = self._last["Job"][owner_of(workload)]
        if reason == "NodeFailures":
            return self._any_unfit(nodes)
        if reason == "JobSuspended":
            return ("suspended", name_of(victim)) in self._causes
        named = re.findall(r"default/([\w-]+)", condition(workload, "Evicted").get("message", ""))
        claimant = self._last["Job"].get(named[0]) if named else None
        if claimant is None or not self._needs_room(name_of(claimant)):
            return False
        outranks = priority_of(claimant) > priority_of(victim)
        queues = {queue_of(claimant), queue_of(victim)}
        cohorts = {self._last["ClusterQueue"][each]["spec"].get("cohortName") for each in queues}
        lent = len(queues) == 2 and len(cohorts) == 1
        if reason == "InCohortReclamation":
            return lent and self._may_have_borrowed(queue_of(victim))
        return {
            "InClusterQueue": outranks and len(queues) == 1,
            "Defragmentation": outranks and "defragmentation" in self._causes,
        }.get(reason, False)

    def _may_have_borrowed(self, queue):
        """An admission that is soon undone is never written, yet it counted while it stood."""
        if ("borrowing", queue) in self._causes:
            return True
        self.tally["reclaims where borrowing was not seen"] += 1
        return ("wanting", queue) in self._causes

    def _needs_room(self, job):
        return not self._nodes(job) or self._any_unfit(self._nodes(job))

    def _any_unfit(self, nodes):
        return any(("unfit", node) in self._causes for node in nodes)

    def _room(self, node):
        return int(self._last["Node"][node]["status"]["allocatable"][GPU])

    def _pods(self, job):
        return [pod for pod in self.now["Pod"].values() if owner_of(pod) == job and is_live(pod)]

    def _workloads(self, job):
        return [each for each in self.now["Workload"].values() if owner_of(each) == job]

    def _nodes(self, job):
        return [n for w in self._workloads(job) if is_admitted(w) for n in nodes_in(w)]

    def _bookings(self):
        for workload in filter(is_admitted, self.now["Workload"].values()):
            gpus = gpus_of(self._last["Job"][owner_of(workload)]["spec"]["template"])
            for node in nodes_in(workload):
                yield workload["status"]["admission"]["clusterQueue"], node, gpus

    def _booked(self):
        return sum((Counter({node: gpus}) for _, node, gpus in self._bookings()), Counter())

    def _usage(self):
        return sum((Counter({queue: gpus}) for queue, _, gpus in self._bookings()), Counter())

    def _left_in_cohort(self, name, usage):
        """What a deleted queue had borrowed is counted against nobody."""
        queues, left = self._last["ClusterQueue"], 0
        cohort = queues[name]["spec"].get("cohortName")
        for other, queue in queues.items():
            if other == name or (cohort and queue["spec"].get("cohortName") == cohort):
                unused = quota_of(queue)[0] - usage[other]
                deleted = other != name and ("deleted", "ClusterQueue", other) in self._causes
                left += max(unused, 0) if deleted else unused
        return left

    def unsettled(self):
        """Whatever is not yet as it must be when nothing is wrong and nothing changes."""
        for name, job in self.now["Job"].items():
            yield from (f"{check}: {name} {text}" for check, text in self._unsettled_job(name, job))
        for kind in ("Workload", "Pod"):
            for name, obj in self.now[kind].items():
                if owner_of(obj) not in self.now["Job"]:
                    yield f"job lost: {kind} {name} has outlived its Job"
        usage = self._usage()
        for name, queue in self.now["ClusterQueue"].items():
            jobs = [n for n, j in self.now["Job"].items() if queue_of(j) == name and self._nodes(n)]
            status = queue.get("status", {})
            totals = [r["total"] for f in status.get("flavorsUsage", ()) for r in f["resources"]]
            said = (status.get("admittedWorkloads"), totals, holds(queue, "Active"))
            if said != (counted := (len(jobs), [str(usage[name])], True)):
                yield f"state drifted: queue {name} says {said}, and a recount {counted}"

    def _unsettled_job(self, name, job):
        workloads, pods, nodes = self._workloads(name), self._pods(name), self._nodes(name)
        if is_over(job):
            if not all(holds(each, "Finished") for each in workloads):
                yield "job lost", "has ended, and its Workload has not"
        elif len(workloads) != 1 or not condition(workloads[0], "QuotaReserved"):
            yield "job lost", "has no Workload that says how it stands"
        elif nodes:
            running = [node_of(pod) for pod in pods if pod["status"]["phase"] == "Running"]
            whole = len(running) == len(pods) == self._size(job) and holds(
                workloads[0], "PodsReady"
            )
            if not whole or sorted(running) != sorted(nodes):
                yield "partly released", f"runs on {running}, and is admitted on {nodes}"
        elif pods or not job["spec"]["suspend"]:
            yield "partly released", "is not admitted, and has not stopped"
        elif SUSPENDED_BY_USER not in job["metadata"].get("annotations", {}) and self._fits(job):
            yield "job lost", f"waits though it fits: {condition(workloads[0], 'QuotaReserved')}"

    def _size(self, job):
        return job["spec"]["parallelism"] - job["status"].get("succeeded", 0)

    def _fits(self, job):
        """Whether free quota and free nodes would take it. A hold may keep either for another."""
        workloads = self.now["Workload"].values()
        if any("hold" in each.get("status", {}).get("closeknit", {}) for each in workloads):
            return False
        template, queue = job["spec"]["template"], queue_of(job)
        gpus, booked, slots = gpus_of(template), self._booked(), Counter()
        one_rack = any("required" in key for key in template["metadata"].get("annotations", ()))
        for name, node in self.now["Node"].items():
            domain = node["metadata"]["labels"][RACK] if one_rack else None
            slots[domain] += (self._room(name) - booked[name]) // gpus
        usage = self._usage() + Counter({queue: gpus * self._size(job)})
        allowed = usage[queue] <= quota_of(self._last["ClusterQueue"][queue])[1]
        has_quota = allowed and self._left_in_cohort(queue, usage) >= 0
        return has_quota and max(slots.values()) >= self._size(job)

    def published(self):
        """All that a controller which starts afresh must leave as it is."""
        found = {}
        for name, workload in self.now["Workload"].items():
            status = workload["status"]
            conditions = [(c["type"], c["status"], c["reason"]) for c in status["conditions"]]
            found[f"Workload {name}"] = (workload["spec"], status.get("admission"), conditions)
        for name, queue in self.now["ClusterQueue"].items():
            found[f"ClusterQueue {name}"] = queue["status"] | {"conditions": None}
        return found | {f"Pod {name}": node_of(pod) for name, pod in self.now["Pod"].items()}


def differences(live, rebuilt):
    return [
        f"state drifted: {key} was {live.get(key)}, and after a rebuild is {rebuilt.get(key)}"
        for key in sorted({*live, *rebuilt})
        if live.get(key) != rebuilt.get(key)
    ]

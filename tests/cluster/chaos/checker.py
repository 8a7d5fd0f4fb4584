"""Checks what must hold after every single write. It imports nothing of closeknit's."""

from collections import Counter, defaultdict

from stagehand import INDEX, condition

from chaos import fields as f
from chaos.causes import Causes
from chaos.history import History

_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"


class Checker:
    """A node or queue that is deleted and comes back is as it was."""

    def __init__(self):
        self.violations = []
        self.tally = Counter()
        self.history = History()
        self.causes = Causes(self.history, self.tally)
        self._written = {}
        """Each gang's last Workload that had a status. Deleting it takes no admission away."""
        self._intended = {}
        """When each victim's eviction was decided, which may have been by an earlier leader."""
        self._swaps = defaultdict(list)
        """Those that a gang's assignment may not show yet, as they come with its intent."""
        self._met = {}
        """The ranks that have had a pod, for each gang that is admitted and not yet released."""
        self._succeeded = defaultdict(set)
        self._doomed = set()
        """Pods that a recorded decision, their user or their operator has good reason to stop."""
        self._surplus = Counter()
        """How many pods each job's user has scaled away."""
        self._rolled = set()
        """Jobs whose pod template has changed, so that their controller replaces their pods."""

    def see(self, kind, change, obj):
        obj, gone = obj | {"kind": kind}, change == "DELETED"
        name, revision, new = f.name_of(obj), f.revision(obj), None if gone else obj
        self._at = f"{kind} {name} at revision {revision}"
        old = self.history.put(kind, name, revision, new)
        if kind in f.JOB_KINDS and f.is_job(obj):
            self._see_job(self.history.put("job", name, revision, new), obj, gone)
        if kind == "Node":
            self.causes.see_nodes(revision)
        elif kind == "Pod":
            self._see_pod(old, obj, gone)
        elif kind == "Workload" and not gone and obj.get("status", {}).get("conditions"):
            self._see_workload(obj)
        elif kind == "Job" and f.holds(obj, "Failed") and not (old and f.holds(old, "Failed")):
            self._fail("job lost", "it has failed")

    def rest(self):
        """The controller has caught up, so what is over excuses nothing from here on."""
        self.history.rest()
        self.causes.rest()
        self._surplus.clear()
        self._intended.clear()

    def _fail(self, check, text):
        self.violations.append(f"{check}: {text} ({self._at})")

    def _doom(self, pods):
        self._doomed.update(map(f.uid_of, pods))

    def _see_job(self, old, job, gone):
        name, kind = f.name_of(job), job["kind"]
        deleted = gone or f.annotation(job, f.DELETED_BY_USER)
        if deleted or f.has_ended(job) or (f.is_paused(job) and f.is_suspended(job)):
            self._doom(self.history.pods(name))
            return
        if old:
            self._surplus[name] += max(f.size_of(old) - f.size_of(job), 0)
            if kind in f.REPLICATED and f.queue_of(old) != f.queue_of(job):
                self._rolled.add(name)
        if kind not in f.SUSPENDABLE:
            return
        was, is_ = f.is_suspended(old) if old else True, f.is_suspended(job)
        if was and not is_ and not f.nodes_in(self._written.get(f.uid_of(job))):
            self._fail("quota exceeded", "it was resumed with no admission")
        if is_ and not was and any(map(f.is_admitted, self.history.workloads(name))):
            self._fail("stopped without a decision", "it was suspended while it was admitted")

    def _see_pod(self, old, pod, gone):
        history, name = self.history, f.job_name(pod)
        job, gang = history.now["job"].get(name), history.gang_of(pod)
        if not old:
            if job is None or f.is_suspended(job) or f.has_ended(job):
                self._doom([pod])
            elif job["kind"] in f.SUSPENDABLE and not f.nodes_in(self._written.get(gang)):
                self._doom([pod])  # Its job is about to be suspended.
            if gang in self._met and f.gpus_of(pod):
                self._met[gang].add(_rank(pod))
        if pod["status"]["phase"] == "Succeeded":
            self._succeeded[name].add(_rank(pod))
        if not gone and f.is_released(pod) and not (old and f.is_released(old)):
            self._see_release(pod, job, gang)
        stops = gone or f.is_leaving(pod) or pod["status"]["phase"] == "Failed"
        if stops and old and f.is_live(old) and not f.is_leaving(old):
            if f.is_released(old):
                self._see_stop(pod)
            if group := f.label(pod, _GROUP_INDEX):  # Its operator restarts the whole group.
                self._doom(p for p in history.pods(name) if f.label(p, _GROUP_INDEX) == group)

    def _see_stop(self, pod):
        name, node = f.job_name(pod), self.history.now["Node"].get(f.node_of(pod))
        self.tally["pods stopped"] += 1
        if f.uid_of(pod) in self._doomed or f.is_drained(pod):
            return
        # Whoever removes a pod other than its own controller says so on it.
        by = condition(pod, "DisruptionTarget").get("reason")
        if (by == "DeletionByPodGC" and not node) or (not by and name in self._rolled):
            return
        if not by and self._surplus[name]:
            self._surplus[name] -= 1
        else:
            self._fail("stopped without a decision", f"it was removed from {f.node_of(pod)}")

    def _see_release(self, pod, job, gang):
        self.tally["pods released"] += 1
        history, node, workload = self.history, f.node_of(pod), self._written.get(gang)
        if node not in f.nodes_in(workload):
            self._fail("quota exceeded", f"it was released to {node}, outside any admission")
        pods = [p for p in history.now["Pod"].values() if f.is_live(p) and f.is_released(p)]
        used = sum(f.gpus_of(each) for each in pods if f.node_of(each) == node)
        if node and f.gpus_of(pod) and used > history.room(node):
            self._fail("node overbooked", f"{node} has pods for {used} GPUs")
        if job and not f.is_suspended(job) and (met := self._met.pop(gang, None)) is not None:
            name = f.name_of(job)
            size = min(map(f.size_of, history.job_views(name, f.admitted_at(workload))))
            if job["kind"] in f.REPLICATED:
                size = min(size, len(f.nodes_in(workload)))
            if len(met | self._succeeded[name]) < size:
                self._fail("partly released", "it was released before all its gang existed")

    def _see_workload(self, workload):
        gang, notes = f.gang_uid(workload), f.notes_of(workload)
        old, self._written[gang] = self._written.get(gang), workload
        for victim in notes.get("intent", {}).get("victims", ()):
            name, at = victim["workload"].partition("/")[2], f.seconds(victim["eviction"]["at"])
            self._intended[name] = at
        known = f.notes_of(old or {}).get("swaps", ())
        self._swaps[gang] += (each for each in notes.get("swaps", ()) if each not in known)
        swaps = self._swaps[gang] if "intent" in notes else self._swaps.pop(gang)
        before, after = f.ranks_of(old), f.ranks_of(workload)
        remade = old is not None and f.uid_of(old) != f.uid_of(workload)
        if remade and before and after and f.admitted_at(old) != f.admitted_at(workload):
            before = {}  # A new leader has found it running, or its name is being used again.
        if after and after != before:
            self._see_booking(workload, new=not before, remade=remade)
        if before and after and after != before:
            self._see_move(old, workload, swaps)
        if before and not after and not f.holds(workload, "Finished"):
            eviction = notes.get("lastEviction", {})
            if not remade or eviction not in ({}, f.notes_of(old).get("lastEviction")):
                self._see_eviction(old, eviction)

    def _see_booking(self, workload, new, remade):
        history, queue = self.history, f.admitting_queue(workload)
        if new:
            self.tally[f"admissions: {history.last['job'][f.job_name(workload)]['kind']}"] += 1
            pods = history.pods_of(workload)
            if not any(f.is_released(pod) and not f.is_leaving(pod) for pod in pods):
                self._met[f.gang_uid(workload)] = {_rank(pod) for pod in pods if f.gpus_of(pod)}
        for node, used in history.booked().items():
            if node in f.nodes_in(workload) and used > history.room(node):
                self._fail("node overbooked", f"{node} is promised {used} GPUs")
        if queue is None:
            if f.job_name(workload) in history.now["job"]:
                self._fail("quota exceeded", "it was admitted by no queue")
            return
        usage, at, queues = history.usage(), f.admitted_at(workload), history.last["ClusterQueue"]
        deleted = [name for name in queues if None in history.views("ClusterQueue", name, at)]
        if usage[queue] > f.quota_of(queues[queue])[1]:
            self._fail("quota exceeded", f"queue {queue} uses {usage[queue]} GPUs")
        elif new and not remade and history.left_in_cohort(queue, usage, deleted) < 0:
            self._fail("quota exceeded", f"the cohort of {queue} uses {dict(usage)}")

    def _see_move(self, old, workload, swaps):
        """Ranks that are given back move nothing, but may be written together with a swap."""
        before = f.ranks_of(old)
        at = min((f.seconds(each["at"]) for each in swaps), default=None)
        for pod_set, ranks in f.ranks_of(workload).items():
            was, are = ([node for node, _ in each] for each in (before.get(pod_set, ()), ranks))
            if len(was) == len(are):
                left = moved = [a for a, b in zip(was, are, strict=True) if a != b]
            else:
                left = list((Counter(was) - Counter(are)).elements())
                moved = list((Counter(are) - Counter(was)).elements())
            if not moved:
                continue
            self.tally["swaps"] += 1
            failed = [node for node in left if at and self.causes.must_leave(old, node, at)]
            if len(failed) < len(moved):
                self._fail("evicted without cause", f"ranks moved from {was} to {are}")
            self._doom(pod for pod in self.history.pods_of(old) if f.node_of(pod) in left)

    def _see_eviction(self, old, eviction):
        self.tally[f"evictions: {eviction.get('cause')}"] += 1
        at = f.seconds(eviction.get("at"))
        intended = self._intended.pop(f.name_of(old), 0)
        at = min(at, intended) if intended >= f.admitted_at(old) and intended else at
        if not self.causes.allows_eviction(old, eviction, at):
            self._fail("evicted without cause", f"{eviction}")
        suspends = self.history.last["job"][f.job_name(old)]["kind"] in f.SUSPENDABLE
        self._doom(pod for pod in self.history.pods_of(old) if suspends or f.is_released(pod))
        self._met.pop(f.gang_uid(old), None)


def _rank(pod):
    """The same for a pod and its replacement."""
    index = f.label(pod, INDEX)
    return (f.label(pod, "batch.kubernetes.io/job-name"), index) if index else f.name_of(pod)

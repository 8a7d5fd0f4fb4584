"""The cluster as it is, and every version of it that the controller may still have been acting on.

The controller's watches run behind. So a decision is judged against each version from the last one
that the leader is known to have read before it decided, up to the write.
"""

from bisect import bisect_right
from collections import Counter, defaultdict
from operator import itemgetter

from chaos import fields as f

_LAG = 1.0
"""What the controller works out from an event, such as which nodes a gang has lost, comes later."""


class History:
    def __init__(self):
        self.now = defaultdict(dict)
        """By kind and name. Besides its own kind, each job is under `job`."""
        self.last = defaultdict(dict)
        """Deleted objects too, except for pods and Workloads."""
        self._versions = defaultdict(lambda: defaultdict(lambda: [(0, None)]))
        self._read = defaultdict(lambda: [(0.0, 0)])

    def put(self, kind, name, revision, obj):
        """`obj` is None for a deletion. Returns the version before."""
        old = self.now[kind].pop(name, None)
        self._versions[kind][name].append((revision, obj))
        if obj:
            self.now[kind][name] = obj
            if kind not in ("Pod", "Workload"):
                self.last[kind][name] = obj
        return old

    def note_read(self, time, revisions):
        """By that time the leader had read each kind's watch up to that revision."""
        for kind, revision in revisions.items():
            if revision > self._read[kind][-1][1]:
                self._read[kind].append((time, revision))

    def rest(self):
        """The controller has caught up with everything."""
        self._versions.clear()
        for kind, objects in self.now.items():
            self._versions[kind].update({name: [(0, obj)] for name, obj in objects.items()})

    def views(self, kind, name, at, watch=None):
        """What the controller may have taken an object for at that time. None is its absence."""
        read, versions = self._read[watch or kind], self._versions[kind].get(name, [(0, None)])
        _, revision = read[max(bisect_right(read, at - _LAG, key=itemgetter(0)) - 1, 0)]
        first = bisect_right(versions, revision, key=itemgetter(0)) - 1
        return [obj for _, obj in versions[first:]]

    def all_views(self, kind, at):
        return (self.views(kind, name, at) for name in self._versions[kind])

    def job_views(self, name, at):
        """Those in which the job exists."""
        job = self.last["job"].get(name)
        return list(filter(None, self.views("job", name, at, job["kind"]))) if job else []

    def pods(self, job):
        """Those that have not ended."""
        return [p for p in self.now["Pod"].values() if f.job_name(p) == job and f.is_live(p)]

    def workloads(self, job):
        return [each for each in self.now["Workload"].values() if f.job_name(each) == job]

    def gang_of(self, pod):
        """The UID of a pod's gang, or None if it waits in one that has no Workload."""
        job = self.last["job"].get(f.job_name(pod))
        if job and job["kind"] in f.SUSPENDABLE:
            return f.uid_of(job)
        if f.is_released(pod):
            return f.label(pod, "closeknit.dev/gang")
        workloads, name = self.workloads(f.job_name(pod)), f"{f.name_of(pod)}-"
        named = [each for each in workloads if name.startswith(f"{f.gang_name(each)}-")]
        nearest = max(named, key=lambda each: len(f.gang_name(each)), default=None)
        return nearest and f.gang_uid(nearest)

    def pods_of(self, workload):
        pods = self.pods(f.job_name(workload))
        return [pod for pod in pods if self.gang_of(pod) == f.gang_uid(workload)]

    def succeeded(self, job):
        """How many of its pods have done their work."""
        name, kind = f.name_of(job), job["kind"]
        if kind in f.BARE:
            pods = self.now["Pod"].values()
            return sum(f.has_succeeded(pod) for pod in pods if f.job_name(pod) == name)
        jobs = (each for each in self.now["Job"].values() if f.job_name(each) == name)
        return sum(each.get("status", {}).get("succeeded", 0) for each in jobs)

    def is_over(self, job):
        if job["kind"] in f.SUSPENDABLE:
            return f.has_ended(job)
        return self.succeeded(job) >= f.size_of(job)

    def room(self, node):
        return int(self.last["Node"][node]["status"]["allocatable"][f.GPU])

    def booked(self):
        """The GPUs that are promised on each node."""
        found = Counter()
        for workload in self.now["Workload"].values():
            for node, gpus in f.bookings_of(workload):
                found[node] += gpus
        return found

    def usage(self):
        found = Counter()
        for workload in self.now["Workload"].values():
            found[f.admitting_queue(workload)] += f.gpus_in(workload)
        return found

    def cohort_of(self, queue):
        return self.last["ClusterQueue"][queue]["spec"].get("cohortName") or queue

    def left_in_cohort(self, queue, usage, deleted=()):
        """What a deleted queue had borrowed is counted against nobody."""
        left = 0
        for name, each in self.last["ClusterQueue"].items():
            if self.cohort_of(name) == self.cohort_of(queue):
                unused = f.quota_of(each)[0] - usage[name]
                left += max(unused, 0) if name != queue and name in deleted else unused
        return left

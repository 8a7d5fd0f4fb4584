"""The users, who keep the queues over quota and finish, delete and suspend their jobs.

A request that is refused, as when no replica answers or the job has just changed, is not repeated.
"""

import itertools
from contextlib import suppress

from hall import REQUIRED

from chaos import fields as f
from chaos.manifests import manifests, sizes
from closeknit.sandbox import ApiError

_FEWEST_JOBS = 10
_MAX_JOBS = 20
_MAX_OF_A_KIND = 3
"""While the webhook is down, the one kind that it does not review would take every place."""
_TOPOLOGIES = (REQUIRED, REQUIRED, "kueue.x-k8s.io/podset-preferred-topology", None)
_ENDINGS = {
    "JobSet": "Completed",
    "TrainJob": "Complete",
    "PyTorchJob": "Succeeded",
    "MPIJob": "Succeeded",
}
_FINISH_IN_PART = ("Job", "PodGroup", f.POD_GROUP)


class Users:
    def __init__(self, api, kubelet):
        self._api, self._kubelet = api, kubelet
        self._names = (f"j{number}" for number in itertools.count(1))

    def submit_one_of_each(self):
        """They are small, so that all of them start."""
        for kind, queue in zip(f.JOB_KINDS, itertools.cycle("abc")):
            self._create(kind, min(2, max(sizes(kind))), 1, queue, None, REQUIRED)

    def submit(self, chance):
        with suppress(ApiError):
            kinds = [job["kind"] for job in self.unfinished()]
            kind = chance.choice(f.JOB_KINDS)
            if len(kinds) < _MAX_JOBS and kinds.count(kind) < _MAX_OF_A_KIND:
                choices = (sizes(kind), [1, 2, 4, 4], "aabc", list(f.PRIORITIES), _TOPOLOGIES)
                self._create(kind, *map(chance.choice, choices))

    def end(self, chance):
        """A job finishes, whole or in part, or its user deletes, suspends or resumes it."""
        with suppress(ApiError):
            jobs, roll = self.unfinished(), chance.random()
            running = [each for each in jobs if self.running_pods(each)]
            if not running or len(jobs) < _FEWEST_JOBS:
                return
            if roll < 0.8:
                self.finish(chance.choice(running), in_part=roll < 0.2)
            elif roll < 0.9:
                self.delete(chance.choice(jobs))
            elif paused := list(filter(f.is_paused, jobs)):
                self.suspend(chance.choice(paused), False)
            elif able := [
                j for j in running if j["kind"] in f.SUSPENDABLE and not f.is_suspended(j)
            ]:
                self.suspend(chance.choice(able), True)

    def unfinished(self):
        """All but two of the others are deleted."""
        jobs = [job for kind in f.JOB_KINDS for job in self._api.cached(kind) if f.is_job(job)]
        over = list(filter(self._is_over, jobs))
        for job in sorted(over, key=f.revision)[:-2]:
            self.delete(job)
        return [job for job in jobs if job not in over]

    def running_pods(self, job):
        return list(filter(f.is_running, self._made_from(job, "Pod")))

    def finish(self, job, in_part=False):
        kind = job["kind"]
        if kind in (*f.REPLICATED, "RayCluster"):
            self.delete(job)
            return
        pods = self.running_pods(job)
        for pod in pods[:1] if in_part and kind in _FINISH_IN_PART else pods:
            with suppress(OSError, ApiError):
                self._kubelet.finish(pod)
        if kind == "RayJob":
            self._report(job, jobDeploymentStatus="Complete", jobStatus="SUCCEEDED")
        elif kind in _ENDINGS:
            self._report(job, conditions=[{"type": _ENDINGS[kind], "status": "True"}])

    def delete(self, job):
        with suppress(ApiError):
            if job["kind"] == "Pod":
                mark = {"metadata": {"annotations": {f.DELETED_BY_USER: "true"}}}
                self._api.patch("Pod", f.name_of(job), mark)
            self._api.delete(job["kind"], f.name_of(job))
            if job["kind"] == "PodGroup":
                self._api.delete("Job", f"{f.name_of(job)}-pods")

    def suspend(self, job, suspend):
        meta = {"annotations": {f.SUSPENDED_BY_USER: "true" if suspend else None}}
        meta["resourceVersion"] = job["metadata"]["resourceVersion"]
        spec = {"suspend": suspend}
        spec = {"runPolicy": spec} if "runPolicy" in job["spec"] else spec
        with suppress(ApiError):
            self._api.patch(job["kind"], f.name_of(job), {"metadata": meta, "spec": spec})

    def _report(self, job, **status):
        """As its operator would."""
        with suppress(ApiError):
            self._api.patch(job["kind"], f.name_of(job), {"status": status}, subresource="status")

    def _create(self, kind, *shape):
        for each in manifests(kind, next(self._names), *shape):
            self._api.create(each)

    def _made_from(self, job, kind):
        return [each for each in self._api.cached(kind) if f.job_name(each) == f.name_of(job)]

    def _is_over(self, job):
        if job["kind"] in f.BARE:
            return sum(map(f.has_succeeded, self._made_from(job, "Pod"))) >= f.size_of(job)
        if job["kind"] == "PodGroup":
            return any(map(f.has_ended, self._made_from(job, "Job")))
        return f.has_ended(job)

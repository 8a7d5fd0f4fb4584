"""Runs the stand-in operators on a cache that a watch fills, so that they lag as real ones do."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from operators import operate

from chaos import fields as f
from chaos.manifests import members
from closeknit.sandbox import ApiError

_OPERATED = ("TrainJob", "PyTorchJob", "MPIJob", "RayJob", "LeaderWorkerSet")
"""A pass over these also covers the JobSets and RayClusters."""
_PAUSE = 0.25


class Controllers:
    def __init__(self, api, users):
        self._cache, self._users = _Cache(api), users
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(1)
        self._loop = self._pool.submit(self._run)
        self.drained = set()
        """The names of the jobs that have lost a pod to a drain."""

    def check(self):
        if self._loop.done():
            self._loop.result()

    def close(self):
        self._stopping.set()
        self._pool.shutdown()

    def _run(self):
        while not self._stopping.wait(_PAUSE):
            for kind in _OPERATED:
                with suppress(ApiError):  # The next pass tries again.
                    operate(self._cache, kind)
            self._keep_pod_groups()
            self._clean_up()

    def _keep_pod_groups(self):
        """Their users replace the pods that they lose, and delete those of a group that is gone."""
        groups = filter(f.is_job, self._cache.list(f.POD_GROUP))
        wanted = {f.name_of(pod): pod for group in groups for pod in members(group)}
        for pod in self._cache.list("Pod"):
            grouped = f.label(pod, "kueue.x-k8s.io/pod-group-name")
            if grouped and not wanted.pop(f.name_of(pod), None) and not f.is_leaving(pod):
                self._cache.delete("Pod", f.name_of(pod))
        for pod in wanted.values():
            self._cache.create(pod)

    def _clean_up(self):
        """Deletes the jobs that would keep a round from settling, through no fault of closeknit's.

        The stand-ins leave the pods of a job that has ended. And if the Job controller counts two
        drained pods before closeknit sees them, it backs off for up to minutes.
        """
        live = {f.job_name(pod) for pod in self._cache.list("Pod") if f.is_live(pod)}
        failing = (each for each in self._cache.list("Job") if each["status"].get("failed", 0) > 1)
        hopeless = set(map(f.job_name, failing)) & self.drained
        for kind in (*f.SUSPENDABLE, "PodGroup"):
            for job in filter(f.is_job, self._cache.list(kind)):
                littered = kind != "Job" and f.has_ended(job) and f.name_of(job) in live
                if littered or f.name_of(job) in hopeless:
                    self._users.delete(job)


class _Cache:
    """As much of a client as the stand-ins use. A write that rests on old news is refused."""

    def __init__(self, api):
        self._api = api
        self._listed = {}

    def list(self, kind, labels=""):
        wanted = [each.split("=") for each in labels.split(",") if each]
        found = [o for o in self._api.cached(kind) if all(f.label(o, k) == v for k, v in wanted)]
        if not labels:
            self._listed[kind] = {f.name_of(each): each["metadata"] for each in found}
        return list(map(dict, found))

    def find(self, kind, name):
        return next((each for each in self._api.cached(kind) if f.name_of(each) == name), None)

    def get(self, kind, name):
        return self._api.get(kind, name)

    def create(self, obj):
        with suppress(ApiError):
            self._api.create(obj)

    def patch(self, kind, name, patch, subresource=""):
        if kind == "RayJob":  # Its user writes its status too.
            version = self._listed[kind][name]["resourceVersion"]
            patch = patch | {"metadata": {"resourceVersion": version}}
        self._api.patch(kind, name, patch, subresource=subresource)

    def delete(self, kind, name):
        options = {"propagationPolicy": "Background"}
        options["preconditions"] = {"uid": self._listed[kind][name]["uid"]}
        with suppress(ApiError):
            path = self._api.resource(kind).path("default", name)
            self._api.connection.request("DELETE", path, options)

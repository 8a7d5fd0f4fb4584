"""A stand-in for every node's kubelet. It runs nothing: it only moves bound pods' status along.

Each write names the version of the pod that it was decided on. A stale one is refused, and the
newer version is then on its way through the watch.
"""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from datetime import UTC, datetime

from closeknit.apis.keys import SANDBOX_RUN_SECONDS
from closeknit.sandbox.client import JOB_NAME_LABEL, STRATEGIC_PATCH, Client, Object
from closeknit.sandbox.errors import ApiError

_BOUND_PODS = "/api/v1/pods?fieldSelector=spec.nodeName%21%3D"
_ENDED = ("Succeeded", "Failed")
_TICK = 0.2


class Kubelet:
    """Moves bound pods through their phases, as kubelets would.

    A hold stops that for some pods, until it is closed or its `with` block ends.
    """

    def __init__(self, client: Client) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._unsettled: dict[str, Object] = {}
        """By UID: pods with a move still to make, now or later."""
        self._in_flight: set[str] = set()
        self._holds: list[Callable[[Object], bool]] = []
        self._stopping = threading.Event()
        self._writers = ThreadPoolExecutor(4, "kubelet")
        self._threads = [
            threading.Thread(target=loop, daemon=True) for loop in (self._watch, self._tick)
        ]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def stop(self) -> None:
        self._stopping.set()
        for thread in self._threads:
            while thread.is_alive():
                self._client.connection.close()
                thread.join(0.05)
        self._writers.shutdown(cancel_futures=True)

    def finish(self, pod: Object) -> None:
        self._report(pod, "Succeeded", any_version=True)

    def fail(self, pod: Object, exit_code: int = 1) -> None:
        self._report(pod, "Failed", exit_code, any_version=True)

    def finish_job(self, job: str, namespace: str = "default") -> None:
        """Every pod of the Job that is running now succeeds."""
        for pod in self._client.pods(job, namespace):
            if pod["status"]["phase"] == "Running":
                self.finish(pod)

    def hold_start(self, **which: str) -> ExitStack:
        """Matching pods stay Pending once bound. Match by namespace, job, pod or node."""
        matches = _matcher(**which)
        return self._hold(lambda pod: matches(pod) and _is_starting(pod))

    def hold_exit(self, **which: str) -> ExitStack:
        """Matching pods go on running when deleted. Match by namespace, job, pod or node."""
        matches = _matcher(**which)
        return self._hold(lambda pod: matches(pod) and _is_deleted(pod))

    def silence(self, node: str) -> ExitStack:
        """Nothing on the node starts, ends or goes. Its Ready condition is left alone."""
        return self._hold(_matcher(node=node))

    def release_all(self) -> None:
        with self._lock:
            self._holds.clear()

    def _hold(self, covers: Callable[[Object], bool]) -> ExitStack:
        def release() -> None:
            with self._lock, suppress(ValueError):
                self._holds.remove(covers)

        with self._lock:
            self._holds.append(covers)
        hold = ExitStack()
        hold.callback(release)
        return hold

    def _watch(self) -> None:
        connection = self._client.connection
        while not self._stopping.is_set():
            with suppress(OSError, ApiError):  # The API server may be restarting.
                listed = connection.request("GET", _BOUND_PODS)
                with self._lock:
                    self._unsettled.clear()
                for pod in listed["items"]:
                    self._see(pod, gone=False)
                since = listed["metadata"]["resourceVersion"]
                for event in connection.stream(f"{_BOUND_PODS}&watch=1&resourceVersion={since}"):
                    if event["type"] == "ERROR":
                        break
                    self._see(event["object"], gone=event["type"] == "DELETED")
            self._stopping.wait(_TICK)

    def _see(self, pod: Object, gone: bool) -> None:
        uid = pod["metadata"]["uid"]
        with self._lock:
            if gone or _is_settled(pod):
                self._unsettled.pop(uid, None)
            else:
                self._unsettled[uid] = pod
                self._dispatch(uid, pod)

    def _tick(self) -> None:
        """Catches pods whose time is up, whose hold has ended, or whose write failed."""
        while not self._stopping.wait(_TICK):
            with self._lock:
                for uid, pod in self._unsettled.items():
                    self._dispatch(uid, pod)

    def _dispatch(self, uid: str, pod: Object) -> None:
        if uid in self._in_flight or any(covers(pod) for covers in self._holds):
            return
        if _is_deleted(pod) or _is_starting(pod) or _is_due(pod):
            self._in_flight.add(uid)
            with suppress(RuntimeError):  # The interpreter is exiting.
                self._writers.submit(self._move, pod)

    def _move(self, pod: Object) -> None:
        try:
            with suppress(OSError, ApiError):
                if _is_deleted(pod):
                    self._remove(pod)
                elif _run_seconds(pod) is None:
                    self._report(
                        pod, "Failed", 1, f"{SANDBOX_RUN_SECONDS} must be a number of seconds"
                    )
                else:
                    self._report(pod, "Running" if _is_starting(pod) else "Succeeded")
        finally:
            with self._lock:
                self._in_flight.discard(pod["metadata"]["uid"])

    def _remove(self, pod: Object) -> None:
        metadata = pod["metadata"]
        if pod["status"]["phase"] not in _ENDED:
            self._report(pod, "Failed", 143)
        path = self._client.resource("Pod").path(metadata["namespace"], metadata["name"])
        options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
        self._client.connection.request("DELETE", path, options)

    def _report(
        self,
        pod: Object,
        phase: str,
        exit_code: int = 0,
        message: str | None = None,
        any_version: bool = False,
    ) -> None:
        metadata = pod["metadata"]
        guard = "uid" if any_version else "resourceVersion"
        status = {**_status(pod, phase, exit_code), "message": message}
        self._client.patch(
            "Pod",
            metadata["name"],
            {"metadata": {guard: metadata[guard]}, "status": status},
            metadata["namespace"],
            subresource="status",
            content_type=STRATEGIC_PATCH,
        )


def _matcher(
    *, namespace: str = "", job: str = "", pod: str = "", node: str = ""
) -> Callable[[Object], bool]:
    def matches(candidate: Object) -> bool:
        metadata = candidate["metadata"]
        return (
            namespace in ("", metadata["namespace"])
            and job in ("", metadata.get("labels", {}).get(JOB_NAME_LABEL))
            and pod in ("", metadata["name"])
            and node in ("", candidate["spec"]["nodeName"])
        )

    return matches


def _is_deleted(pod: Object) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def _is_starting(pod: Object) -> bool:
    return pod["status"]["phase"] == "Pending" and not _is_deleted(pod)


def _is_settled(pod: Object) -> bool:
    if pod["status"]["phase"] in _ENDED:
        return not pod["metadata"].get("deletionGracePeriodSeconds")
    return not (_is_deleted(pod) or _is_starting(pod)) and _run_seconds(pod) == math.inf


def _run_seconds(pod: Object) -> float | None:
    """Infinite without the annotation, and None where it cannot be read."""
    with suppress(ValueError):
        seconds = float(pod["metadata"].get("annotations", {}).get(SANDBOX_RUN_SECONDS, math.inf))
        if seconds >= 0:
            return seconds
    return None


def _is_due(pod: Object) -> bool:
    seconds = _run_seconds(pod)
    started = pod["status"].get("startTime", pod["metadata"]["creationTimestamp"])
    return seconds is None or time.time() >= datetime.fromisoformat(started).timestamp() + seconds


def _status(pod: Object, phase: str, exit_code: int) -> Object:
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    started = pod["status"].get("startTime", now)
    running = phase == "Running"
    reason = "Error" if exit_code else "Completed"
    ending = {"exitCode": exit_code, "reason": reason, "startedAt": started, "finishedAt": now}
    conditions = {"Initialized": True, "ContainersReady": running, "Ready": running}
    state = {"running": {"startedAt": started}} if running else {"terminated": ending}
    return {
        "phase": phase,
        "startTime": started,
        "conditions": [
            {"type": name, "status": str(value), "lastTransitionTime": now}
            for name, value in conditions.items()
        ],
        "containerStatuses": [
            {"name": each["name"], "image": each["image"], "ready": running, "state": state}
            for each in pod["spec"]["containers"]
        ],
    }

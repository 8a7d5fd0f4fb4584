"""Every change to the cluster, in etcd's order, through an API server of its own.

That server has no watch cache and is never restarted, so the record has no gap.
"""

import threading
import time
from contextlib import suppress
from queue import SimpleQueue

from chaos.fields import JOB_KINDS, name_of, revision
from closeknit.sandbox import ApiError, free_port
from closeknit.sandbox.client import Client
from closeknit.sandbox.connection import Connection

KINDS = ("Node", "Workload", "ClusterQueue", "SchedulerPolicy", *JOB_KINDS)


class Witness(Client):
    def __init__(self, sandbox):
        super().__init__()
        plane, port = sandbox.plane, free_port()
        self.url = f"https://127.0.0.1:{port}"
        self._process = plane.add_api_server(port, "--watch-cache=false")
        self.connection = Connection(port, plane.certificate, plane.token)
        self._changes = SimpleQueue()
        self._objects = {kind: {} for kind in KINDS}
        self._broken = []
        self._later = []

    def is_up(self):
        with suppress(OSError, ApiError):
            self.connection.request("GET", "/readyz")
            return set(KINDS) <= {each.kind for each in self.discover()}
        return False

    def record(self):
        """Call it while the cluster is empty."""
        for kind in KINDS:
            since = self.revision()
            threading.Thread(target=self._watch, args=(kind, since), daemon=True).start()

    def revision(self):
        return revision(self.connection.request("GET", "/api/v1/namespaces?limit=1"))

    def cached(self, kind):
        """The objects as its watch last brought them. They must not be changed."""
        return list(self._objects[kind].values())

    def changes(self):
        """The (kind, type, object) of each since the last call, up to about now."""
        end = self.revision()
        for kind in KINDS:
            while not self._has_caught_up(kind):
                assert not self._broken, f"the witness lost its watch: {self._broken}"
                time.sleep(0.05)
        found = self._later + [self._changes.get() for _ in range(self._changes.qsize())]
        found.sort(key=lambda each: revision(each[2]))
        self._later = [each for each in found if revision(each[2]) > end]
        return found[: len(found) - len(self._later)]

    def close(self):
        self._process.kill()
        self.connection.close()

    def _has_caught_up(self, kind):
        return set(map(revision, self.list(kind, "default"))) == set(
            map(revision, self.cached(kind))
        )

    def _watch(self, kind, since):
        path = self.resource(kind).path("default")
        path += f"?watch=1&timeoutSeconds=1000000&resourceVersion={since}"
        with suppress(OSError):
            for event in self.connection.stream(path):
                if event["type"] == "ERROR":
                    self._broken.append(event["object"]["message"])
                    break
                obj = event["object"]
                self._changes.put((kind, event["type"], obj))
                self._objects[kind][name_of(obj)] = obj
                if event["type"] == "DELETED":
                    del self._objects[kind][name_of(obj)]
        self._broken.append(kind)

"""`serve --shadow`: watch Kueue at work, and log where closeknit would decide otherwise."""

import asyncio
import logging
import socket
import time
from collections import Counter
from pathlib import Path

import msgspec

from closeknit.apis import kinds
from closeknit.apis.codec import ObjectError
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object, is_condition_true
from closeknit.apis.salvage import decode_leniently
from closeknit.apis.workload import Workload
from closeknit.controller.runtime.addresses import Address, listening
from closeknit.controller.runtime.probes import probe_app
from closeknit.controller.runtime.watches import reflector_for
from closeknit.convert.workloads.workloads import is_admitted
from closeknit.daemon import FIELDS, run_until_signal
from closeknit.errors import InputError
from closeknit.files.inventory import CLUSTER, Inventory
from closeknit.kube import ApiError, Client, Fence, Reflector, connect
from closeknit.planner.kueue_comparison import Comparison, Difference

log = logging.getLogger(__name__)

_SHORTEST_REST = 1.0
_REST = 4
"""After a comparison, it pauses for this many times as long as that took."""
_TIMEOUT = 3.0
"""Seconds that Kueue is given to do what closeknit would."""
_REPORT_EVERY = 60.0


def run(kubeconfig: Path | None, listen: Address) -> None:
    """Compare until SIGTERM or SIGINT."""
    shadow = Shadow()
    with listen.bind("--listen") as probes:
        run_until_signal(shadow.run(kubeconfig, probes))
    shadow.report()


class Shadow:
    """Keeps a read-only copy of the cluster, and compares Kueue's decisions with closeknit's."""

    def __init__(self) -> None:
        self._objects: dict[tuple[Kind[Object], str, str], Object | ObjectError] = {}
        self._changed = True
        self._listed = False
        self._compared = False
        self._admitted: set[str] = set()
        self._preempted: dict[str, Workload] = {}
        """The Workloads that Kueue has preempted since the last comparison, as they last ran."""
        self._lasting: dict[tuple[str, str], float | None] = {}
        """When each lasting difference was first seen. None once it has been logged."""
        self._decisions = 0
        self._logged: Counter[str] = Counter()
        self._warnings: tuple[str, ...] = ()
        self._warned: tuple[str, ...] = ()

    async def run(self, kubeconfig: Path | None, probes: socket.socket) -> None:
        app = probe_app(lambda: "" if self._compared else "reading the cluster")
        async with connect(kubeconfig) as client, listening(app, probes):
            reflectors = await self._list(client.behind(Fence(lambda: 0)))
            self._listed = True
            log.info("Shadowing the cluster at %s. Nothing is written.", client.server)
            await asyncio.gather(*map(Reflector.follow, reflectors), self._keep_comparing())

    def delete(self, kind: Kind[Object], namespace: str, name: str) -> None:
        self._objects.pop((kind, namespace, name), None)
        self._changed = True

    def put(self, kind: Kind[Object], namespace: str, name: str, body: msgspec.Raw) -> None:
        try:
            new: Object | ObjectError = decode_leniently(kind, body)
        except ObjectError as error:
            new = error
        old, self._changed = self._objects.get((kind, namespace, name)), True
        self._objects[kind, namespace, name] = new
        if not (self._listed and isinstance(new, Workload)):
            return
        ran = old if isinstance(old, Workload) and is_admitted(old) else None
        if is_admitted(new) and not ran:
            self._admitted.add(new.metadata.key)
        elif ran and not is_admitted(new) and is_condition_true(new.status.conditions, "Preempted"):
            self._preempted[new.metadata.key] = ran

    def report(self) -> None:
        """Log new warnings, and the totals so far."""
        for warning in sorted(set(self._warnings) - set(self._warned)):
            log.warning("%s", warning)
        self._warned = self._warnings
        fields = {"event": "Tally", "decisions": self._decisions, "differences": dict(self._logged)}
        text = "Kueue's decisions compared so far: %d. Differences: %d."
        log.info(text, self._decisions, self._logged.total(), extra={FIELDS: fields})

    async def _list(self, client: Client) -> list[Reflector]:
        reflectors = []
        for kind in (*kinds.KINDS, *kinds.in_house()):
            reflector = reflector_for(client, kind, self)
            try:
                await reflector.sync()
            except ApiError as error:
                if error.status == 404:
                    lacks = f"the cluster at {client.server} does not serve {kind.api_version}"
                    raise InputError(f"{lacks} {kind.name}; is Kueue installed?") from None
                if not (kinds.may_be_absent(kind) and error.status == 403):
                    raise
                log.warning("This account may not list %s, so none is counted", kind.plural)
            else:
                reflectors.append(reflector)
        return reflectors

    async def _keep_comparing(self) -> None:
        reported = -_REPORT_EVERY
        while True:
            began = time.monotonic()
            if self._changed or any(self._lasting.values()):
                await self._compare_once()
            if began - reported >= _REPORT_EVERY:
                reported = began
                self.report()
            self._compared = True
            await asyncio.sleep(max(_REST * (time.monotonic() - began), _SHORTEST_REST))

    async def _compare_once(self) -> None:
        admitted, preempted = self._admitted, self._preempted
        self._admitted, self._preempted, self._changed = set(), {}, False
        objects, now = list(self._objects.values()), time.time()
        try:
            compared = await asyncio.to_thread(_compare, objects, admitted, preempted, now)
        except Exception:
            log.exception("Unexpected failure in a comparison")
            return
        self._decisions += compared.decisions
        self._warnings = compared.warnings
        before, self._lasting = self._lasting, {}
        for each in compared.differences():
            if each.lasts:
                since = before.get(key := (each.workload, each.kind), now)
                due = since is not None and now - since >= _TIMEOUT
                self._lasting[key] = None if due else since
                if not due:
                    continue
            self._log(each)

    def _log(self, difference: Difference) -> None:
        self._logged[difference.kind] += 1
        fields = {"event": difference.kind, "job": difference.job, "workload": difference.workload}
        log.info("%s", difference.message, extra={FIELDS: fields})


def _compare(
    objects: list[Object | ObjectError],
    admitted: set[str],
    preempted: dict[str, Workload],
    now: float,
) -> Comparison:
    inventory = Inventory()
    for obj in objects:
        if isinstance(obj, ObjectError):
            inventory.refused.append(obj)
        elif isinstance(obj, Workload):
            inventory.add(preempted.get(obj.metadata.key, obj), CLUSTER)
        else:
            inventory.add(obj, CLUSTER)
    return Comparison(inventory, admitted - preempted.keys(), preempted, now)

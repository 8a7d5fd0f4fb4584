"""Keeps Cluster Autoscaler from removing the nodes that are promised to gangs, or held for them.

Such a node may be empty for minutes, while victims leave, pods gather or a hold fills.

Cluster Autoscaler matches its machines to Nodes by `spec.providerID`, so it cannot run a node that
has none. Such nodes are spared the two writes, unless the cluster shows that it has an autoscaler.
"""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import msgspec

from closeknit.apis import kinds
from closeknit.apis.autoscaling import NO_SCALE_DOWN, PROMISED
from closeknit.apis.core import Node
from closeknit.engine import Engine
from closeknit.install.webhooks import NAME
from closeknit.kube import Client, KubeError

log = logging.getLogger(__name__)

UNPROTECTED = dict.fromkeys((NO_SCALE_DOWN, PROMISED))
"""The patch of a node's annotations that ends its protection."""
_PROTECTED = dict.fromkeys(UNPROTECTED, "true")
_GAP = 1.0
_AT_ONCE = 4
_PAUSE = 0.25
_MAX_WAIT = 15.0
"""For so long a pass gives way to the writes that schedule, of which a burst has about as many."""


class _Seen(NamedTuple):
    version: str
    protected: bool
    ours: bool
    has_provider: bool


class _Spec(msgspec.Struct, rename={"provider": "providerID"}):
    provider: str | None = None


class _Provided(msgspec.Struct):
    spec: _Spec | None = None


_decode_provided = msgspec.json.Decoder(_Provided).decode


class ScaleDownGuard:
    """The loop that annotates those nodes. It leaves alone an annotation that others have set."""

    def __init__(
        self,
        client: Client,
        engine: Engine,
        busy: Callable[[], bool],
        has_autoscaler: Callable[[], bool],
    ) -> None:
        self._client, self._engine, self._busy = client, engine, busy
        self._has_autoscaler = has_autoscaler
        self._nodes: dict[str, _Seen] = {}
        self._stale = True
        self._refused = False

    def notice(self, node: Node, body: msgspec.Raw) -> None:
        meta, spec = node.metadata, _decode_provided(body).spec
        protected = meta.annotations.get(NO_SCALE_DOWN) == "true"
        marks = protected, PROMISED in meta.annotations, bool(spec and spec.provider)
        self._stale |= self._nodes.get(meta.name, ())[1:] != marks
        self._nodes[meta.name] = _Seen(meta.resource_version, *marks)

    def forget(self, name: str) -> None:
        self._nodes.pop(name, None)

    async def run(self) -> None:
        last = None
        while True:
            every_node = self._has_autoscaler()
            if self._stale or last != (self._engine.version, every_node):
                self._stale, last = False, (self._engine.version, every_node)
                promised = self._engine.promised_nodes()
                gained = [
                    n
                    for n, seen in self._nodes.items()
                    if n in promised and not seen.protected and (every_node or seen.has_provider)
                ]
                lost = [n for n, seen in self._nodes.items() if seen.ours and n not in promised]
                due = iter([(n, True) for n in gained] + [(n, False) for n in lost])
                await asyncio.gather(*(self._write(due) for _ in range(_AT_ONCE)))
            await asyncio.sleep(_GAP)

    async def _write(self, due: Iterator[tuple[str, bool]]) -> None:
        deadline = time.monotonic() + _MAX_WAIT
        for name, protect in due:
            if self._busy() and time.monotonic() < deadline:
                await asyncio.sleep(_PAUSE)
            seen = self._nodes.get(name)
            if seen is None or (seen.protected if protect else not seen.ours):
                continue
            meta = {
                "annotations": _PROTECTED if protect else UNPROTECTED,
                "resourceVersion": seen.version,
            }
            # Through the status, as a kubelet does: the right to patch a Node would include taints.
            path = f"{kinds.NODE.path('', name)}/status?fieldManager={NAME}"
            try:
                await self._client.patch(path, {"metadata": meta})
            except KubeError as error:
                level = logging.WARNING if error.refused and not self._refused else logging.DEBUG
                log.log(level, "Node %s was not annotated for the autoscaler: %s", name, error)
                self._stale, self._refused = True, self._refused or error.refused

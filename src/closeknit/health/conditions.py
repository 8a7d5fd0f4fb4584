"""The node conditions that closeknit sets. True means bad, and the message gives the evidence."""

from collections.abc import Collection, Mapping
from datetime import UTC, datetime

import msgspec
from msgspec import Struct

from closeknit.apis.keys import SLOW
from closeknit.apis.meta import Meta
from closeknit.kube import Client

NODES = "/api/v1/nodes"

_MAX_MESSAGE = 1024


class Condition(Struct, frozen=True):
    """A node condition without its timestamps, so that two can be compared."""

    type: str
    status: str
    reason: str = ""
    message: str = ""


class _Status(Struct, frozen=True):
    conditions: tuple[Condition, ...] = ()


class NodeView(Struct, frozen=True):
    """The parts of a Node that are needed to update its conditions."""

    metadata: Meta
    status: _Status = _Status()

    def condition(self, type_: str) -> Condition | None:
        return next((each for each in self.status.conditions if each.type == type_), None)


decode_node = msgspec.json.Decoder(NodeView).decode


def condition(type_: str, reason: str, evidence: str) -> Condition:
    """A condition that is True with the evidence as its message, or False if there is none."""
    if not evidence:
        return Condition(type_, "False", "NoEvidence")
    return Condition(type_, "True", reason, evidence[:_MAX_MESSAGE])


async def publish(
    client: Client,
    node: NodeView,
    conditions: Collection[Condition],
    annotations: Mapping[str, str] | None = None,
) -> NodeView:
    """Write what differs, in one request that leaves other writers' conditions alone."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    changes = []
    for new in conditions:
        if new != (old := node.condition(new.type)):
            flipped = {} if old and old.status == new.status else {"lastTransitionTime": now}
            changes.append({**msgspec.structs.asdict(new), "lastHeartbeatTime": now, **flipped})
    notes = {k: v for k, v in (annotations or {}).items() if node.metadata.annotations.get(k) != v}
    if not changes and not notes:
        return node
    patch = {"metadata": {"annotations": notes}, "status": {"conditions": changes}}
    path = f"{NODES}/{node.metadata.name}/status"
    strategic = "application/strategic-merge-patch+json"
    return decode_node(await client.request("PATCH", path, patch, content_type=strategic))


async def mark_slow(client: Client, name: str, evidence: str) -> bool:
    """Set the condition, or with no evidence clear it. Returns whether there is such a Node."""
    body = await client.get(f"{NODES}/{name}")
    if body is None:
        return False
    node = decode_node(body)
    if evidence or node.condition(SLOW):
        await publish(client, node, [condition(SLOW, "SlowAllReduce", evidence)])
    return True

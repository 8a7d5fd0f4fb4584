"""Placeholder Nodes, for hosts that the network's description names and no Node describes."""

from typing import Any

from msgspec.structs import replace

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.apis.keys import IMPORTED
from closeknit.files.inventory import Inventory
from closeknit.model.cautions import Concern

USUAL_GPUS = 8


def supposed_room(gpus: int) -> dict[str, str]:
    ample = {"cpu": "1000", "memory": "16Ti", "ephemeral-storage": "16Ti"}
    return {"nvidia.com/gpu": str(gpus), **ample}


def node_status(room: dict[str, str], *, ready: bool = True) -> dict[str, Any]:
    return {"allocatable": room, "conditions": [{"type": "Ready", "status": str(ready)}]}


def suppose_nodes(inventory: Inventory) -> None:
    """Give imported Nodes an assumed status, if no Node is real.

    Beside real Nodes, a host that has none has not joined the cluster.
    """
    nodes = inventory.of(kinds.NODE)
    bare = (IMPORTED in each.metadata.annotations and not each.status.conditions for each in nodes)
    if not nodes or not all(bare) or inventory.from_cluster:
        return
    status = node_status(supposed_room(USUAL_GPUS))
    supposed = decode(kinds.NODE, {"metadata": {"name": "any"}, "status": status}).status
    for node in nodes:
        inventory.amend(replace(node, status=supposed))
    inventory.note(
        f"The imported Nodes have only labels, so each is assumed to have {USUAL_GPUS} free GPUs",
        Concern.NODE_LACKS_STATUS,
    )

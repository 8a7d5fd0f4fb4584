"""Matches the host names that network tools print to Kubernetes Nodes."""

from collections import defaultdict
from typing import Any

import msgspec

from closeknit.apis import core, kinds
from closeknit.apis.codec import naming
from closeknit.apis.keys import ADAPTERS
from closeknit.apis.meta import Object
from closeknit.convert.workloads.nodes_and_pods import to_node
from closeknit.files.inventory import Inventory
from closeknit.model import HOSTNAME, Node


class _Spec(msgspec.Struct):
    provider: str | None = msgspec.field(default=None, name="providerID")


class _Address(msgspec.Struct):
    address: str = ""


class _Status(msgspec.Struct):
    addresses: list[_Address] | None = None


class _Identity(msgspec.Struct):
    spec: _Spec | None = None
    status: _Status | None = None


class KnownNodes:
    """The Nodes read from files or a cluster, indexed by every name that they go by."""

    def __init__(self) -> None:
        self.inventory = Inventory(self._note_names)
        self.nodes: dict[str, Node] = {}
        self.adapters: dict[str, str] = {}
        """Each Node's current RDMA adapter annotation."""
        self._named: dict[str, set[str]] = defaultdict(set)
        self._short: dict[str, set[str]] = defaultdict(set)

    def refresh(self) -> None:
        """Convert the Nodes that have been read into the inventory so far."""
        for obj in self.inventory.of(kinds.NODE):
            with self.inventory.using(obj), naming(obj):
                self.nodes[obj.metadata.name] = to_node(obj)
                self.adapters[obj.metadata.name] = obj.metadata.annotations.get(ADAPTERS, "")

    def find(self, host: str) -> str | None:
        """The one Node with this name, hostname, address or instance id, ignoring DNS domains."""
        if host in self.nodes:
            return host
        host = host.lower()
        found = self._named.get(host) or self._short.get(host) or self._named.get(_short(host))
        return min(found) if found and len(found) == 1 and found <= self.nodes.keys() else None

    def _note_names(self, obj: Object, document: Any) -> None:
        if not isinstance(obj, core.Node):
            return
        name = obj.metadata.name
        try:
            identity = msgspec.convert(document, _Identity)
        except msgspec.ValidationError as error:
            self.inventory.note(f"Node {name} is matched by its name alone: {error}")
            identity = _Identity()
        aliases = [name, obj.metadata.labels.get(HOSTNAME, name)]
        aliases += [each.address for each in (identity.status or _Status()).addresses or ()]
        provider = (identity.spec or _Spec()).provider or ""
        if provider.startswith("aws:"):
            aliases.append(provider.rpartition("/")[2])
        for alias in map(str.lower, aliases):
            self._named[alias].add(name)
            self._short[_short(alias)].add(name)


def _short(host: str) -> str:
    """The host name without its DNS domain. An IP address stays whole."""
    return host if host.replace(".", "").isdecimal() else host.partition(".")[0]

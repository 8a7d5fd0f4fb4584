"""Topology label keys, both closeknit's and the cloud providers', and rules for their values."""

import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

from closeknit.apis.keys import CLIQUE, OURS

FABRIC = f"{OURS}fabric"
BLOCK = f"{OURS}block"
AWS_LAYER = "topology.k8s.aws/network-node-layer-"

_DNS_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
is_node_name = re.compile(rf"(?=.{{1,253}}$){_DNS_LABEL}(\.{_DNS_LABEL})*").fullmatch

_MAX_VALUE = 63
_TIERS = ("leaf", "spine", "core")
_MAX_TIERS = range(9, 0, -1)
_PLACEHOLDER = re.compile(
    r"(|no-imds-data|no-topology|unknown|unset|undefined|none|null|nil|n[/_-]?a|tbd|todo"
    r"|change-?me|-+|0{8}(-0{4}){3}-0{12}(\.\d+)?)",
    re.IGNORECASE,
)
_WORDS = (
    "region",
    "zone|az|site|datacenter|dc",
    "hall|room|fabric|cluster|island",
    "core|dsw|superspine|superpod",
    "spine|psw|agg|aggregation|pod|block|row",
    "leaf|leafgroup|asw|tor|subblock|rack",
    "clique|nvlink|chassis",
)


def tier_label(tier: int) -> str:
    """The label key for a tier of switches. Tier 1 holds the leaves, which hosts are cabled to."""
    return OURS + (_TIERS[tier - 1] if 0 < tier <= len(_TIERS) else f"tier-{tier}")


def _keys(prefix: str, names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names.split())


OUR_TIERS = tuple(map(tier_label, _MAX_TIERS))
PROVIDER_LEVELS: dict[str, tuple[str, ...]] = {
    "GKE": _keys("cloud.google.com/gce-topology-", "block subblock host"),
    "AWS": (
        *(f"{AWS_LAYER}{layer}" for layer in reversed(_MAX_TIERS)),
        "topology.k8s.aws/ultraserver-id",
    ),
    "Nebius": _keys("topology.nebius.com/", "gpu-cluster-id tier-2 tier-1 tier-0"),
    "CoreWeave": (
        *_keys("ib.coreweave.cloud/", "fabric superpod leafgroup"),
        "ds.coreweave.com/nvlink.domain",
    ),
    "CoreWeave backend": (
        *_keys("backend.coreweave.cloud/", "fabric superpod leafgroup"),
        "ds.coreweave.com/nvlink.domain",
    ),
    "OCI": _keys(
        "oci.oraclecloud.com/",
        "rdma.hpc_island_id rdma.network_block_id rdma.local_block_id host.gpu_memory_fabric_id",
    ),
    "Topograph": (
        *(f"fabric.topograph.run/tier-{tier}" for tier in (*_MAX_TIERS, 0)),
        *_keys("accelerator.topograph.run/", "domain sub-domain"),
    ),
    "earlier Topograph": _keys("network.topology.nvidia.com/", "core spine leaf accelerator"),
    "closeknit": OUR_TIERS,
}
"""Each provider's keys, widest first."""
NVLINK_DOMAINS = (CLIQUE, "topology.k8s.aws/capacity-block-id", BLOCK)
"""Keys for NVLink domains. Their place among the other levels is worked out from the nodes."""


def is_placeholder(value: str) -> bool:
    return _PLACEHOLDER.fullmatch(value) is not None


def label_value(text: str) -> str:
    """The text as a valid label value. Text that had to change gets a checksum, to stay unique."""
    safe = re.sub(r"[^A-Za-z0-9_.-]+", "-", text).strip("-_.")
    if safe == text and len(safe) <= _MAX_VALUE:
        return text
    digest = hashlib.sha256(text.encode(errors="replace")).hexdigest()[:6]
    return f"{safe[: _MAX_VALUE - 7]}-{digest}".lstrip("-")


def narrowness(name: str) -> int | None:
    """A rank guessed from a label's or column's name: `rack` ranks above the wider `block`."""
    words = re.findall(r"[a-z]+", name.rpartition("/")[2].lower().replace("super_", "super"))
    ranks = [rank for rank, known in enumerate(_WORDS) if set(known.split("|")) & set(words)]
    return max(ranks, default=None)


def provider_levels(nodes: Sequence[Mapping[str, str]]) -> tuple[str, tuple[str, ...]]:
    """The provider whose labels most nodes carry, and its keys that most of those have."""

    def carrying(keys: Iterable[str]) -> list[Mapping[str, str]]:
        return [n for n in nodes if any(not is_placeholder(n.get(key, "")) for key in keys)]

    def commonly_set(keys: tuple[str, ...]) -> tuple[int, tuple[str, ...]]:
        members = len(carrying(keys))
        return members, tuple(key for key in keys if 2 * len(carrying([key])) > members)

    found = {provider: commonly_set(keys) for provider, keys in PROVIDER_LEVELS.items()}
    provider = max(found, key=lambda each: (found[each][0], len(found[each][1])))
    return provider, found[provider][1]

"""Reads a node's NVLink and NUMA layout from nvidia-smi or a NodeResourceTopology."""

import re
from collections import Counter
from contextlib import suppress
from typing import Any

import msgspec

from closeknit.apis.keys import CLIQUE, GPUS_PER_NUMA_ZONE, NVLINK_GROUP_SIZE
from closeknit.apis.scalars import FieldError, parse_quantity
from closeknit.errors import InputError
from closeknit.fabric.labels import is_placeholder, label_value
from closeknit.fabric.reading import Reading
from closeknit.fabric.switches import components
from closeknit.health.smi import Gpu
from closeknit.model import is_gpu
from closeknit.model.text import listing, plural

# Some captures lose the escape character and keep the rest of the code.
_STYLE = re.compile(r"\x1b?\[[0-9;]*m")
_HEADER = re.compile(r"GPU0\s+(GPU1|NIC0|mlx\w+|CPU Affinity)\b")
_LINK = re.compile(r"X|NV\d+|SYS|SOC|NODE|PHB|PXB|PIX|C2C")
_NIC = re.compile(r"NIC\d+:\s+(\S+)|(mlx\d\w+)\s.*")


def read_cliques(gpus: list[Gpu], host: str) -> Reading:
    """Read a host's multi-node NVLink domain, or clique, from `nvidia-smi -q`.

    The host is absent from `hosts` if its clique is uncertain, and has no labels if it is in none.
    """
    models = listing(sorted({gpu.model or "unknown model" for gpu in gpus}))
    addresses = {gpu.address for gpu in gpus}
    reading = Reading("nvidia-smi -q", f"{plural(len(addresses), 'GPU')} ({models})")
    cliques = set(map(_clique, gpus))
    if None in cliques:
        reading.warnings.append(f"{host} is not placed: its NVLink fabric has not come up")
    elif len(cliques) > 1:
        named = listing(sorted(each or "none" for each in cliques))
        reading.warnings.append(f"{host} is not placed: its GPUs are in the cliques {named}")
    elif clique := cliques.pop():
        reading.levels, reading.hosts[host] = (CLIQUE,), {CLIQUE: label_value(clique)}
        reading.summary += f" in clique {clique}"
    else:
        reading.hosts[host] = {}
        reading.warnings.append(f"{host} is in no multi-node NVLink domain")
    return reading


def _clique(gpu: Gpu) -> str | None:
    """A GPU's clique, as GPU Feature Discovery spells it. Empty for none; None if unknown."""
    fabric = {path.removeprefix("fabric/").replace("_", ""): v for path, v in gpu.fields.items()}
    state, cluster = fabric.get("state", "N/A"), fabric.get("clusteruuid", "")
    if state in ("N/A", "Not Supported"):
        return ""
    if state != "Completed" or "Success" not in fabric.get("status", "Success"):
        return None
    if is_placeholder(cluster):
        return ""
    return f"{cluster}.{fabric['cliqueid']}" if fabric.get("cliqueid", "").isdecimal() else None


def _unstyled(lines: list[str]) -> list[str]:
    return [_STYLE.sub("", line).strip() for line in lines]


def recognises_matrix(lines: list[str]) -> bool:
    return any(map(_HEADER.match, _unstyled([line for line in lines if "GPU0" in line])))


def read_matrix(lines: list[str], host: str) -> Reading:
    lines = _unstyled(lines)
    links, zones = _matrix(lines)
    gpus = range(len(links))
    joined = [(a, b) for a in gpus for b in gpus if a == b or links[a][b].startswith("NV")]
    groups = sorted(map(len, components(joined)))
    labels = {NVLINK_GROUP_SIZE: str(groups[0])}
    nvlink = f"NVLink groups of {listing([str(size) for size in groups], 16)}"
    reading = Reading("nvidia-smi topo -m", hosts={host: labels})
    reading.summary = f"{plural(len(links), 'GPU')}; {nvlink if groups[-1] > 1 else 'no NVLink'}"
    if sum(bool(_HEADER.match(line)) for line in lines) > 1:
        reading.warnings.append("Only its first table is read; save one file for each node")
    if None in zones:
        reading.warnings.append(f"{host}: nvidia-smi does not give its GPUs' NUMA zones")
    else:
        labels[GPUS_PER_NUMA_ZONE] = str(min(Counter(zones).values()))
        reading.summary += f"; on NUMA zones {', '.join(map(str, zones))}"
    if nics := {match[1] or match[2] for line in lines if (match := _NIC.fullmatch(line))}:
        reading.adapters[host] = nics
        reading.summary += f"; {plural(len(nics), 'NIC')}"
    return reading


def _matrix(lines: list[str]) -> tuple[list[list[str]], list[str | None]]:
    """Each GPU's links and NUMA zone, from the first table. Raises InputError."""
    start = next((index for index, line in enumerate(lines) if _HEADER.match(line)), None)
    if start is None:
        raise InputError("nvidia-smi topo -m printed no table")
    header = lines[start]
    size = len(re.findall(r"\bGPU\d+\b", header))
    rows = [line.split() for line in lines[start + 1 :] if line][:size]
    links, zones = [], []
    for index in range(size):
        name, *cells = rows[index] if index < len(rows) else [""]
        links.append([cell for cell in cells if _LINK.fullmatch(cell)])
        if name != f"GPU{index}" or len(links[-1]) < size or links[-1][index] != "X":
            raise InputError(f"line {start + index + 2}: the row of GPU{index} is missing or cut")
        cpus, zone = [*cells[len(links[-1]) :], "N/A", "N/A"][:2]
        # Older drivers print only the CPUs, which tell zones apart as well.
        zone = zone if "NUMA Affinity" in header else cpus
        zones.append(zone if zone[0].isdecimal() else None)
    return links, zones


class _Resource(msgspec.Struct):
    name: str
    allocatable: str | int | float = 0
    available: str | int | float = 0


class _Zone(msgspec.Struct):
    type: str = "Node"
    resources: list[_Resource] = []


class _Name(msgspec.Struct):
    name: str


class _Zoned(msgspec.Struct):
    metadata: _Name
    zones: list[_Zone]


def read_zones(document: Any) -> Reading:
    """Read the number of GPUs in each NUMA zone from a NodeResourceTopology."""
    node = msgspec.convert(document, _Zoned)
    host, zones = node.metadata.name, [z.resources for z in node.zones if z.type == "Node"]
    available = [{each.name: str(each.available) for each in zone} for zone in zones]
    amounts = [
        f"{name} {', '.join(zone.get(name, '0') for zone in available)}"
        for name in dict.fromkeys(name for zone in available for name in zone)
    ]
    summary = f"{host} has {plural(len(zones), 'NUMA zone')}; available: {'; '.join(amounts)}"
    reading = Reading("NodeResourceTopology", summary)
    try:
        gpus = [
            sum(parse_quantity(r.allocatable, "zones.resources") for r in zone if is_gpu(r.name))
            for zone in zones
        ]
    except FieldError as error:
        raise InputError(f"NodeResourceTopology {host}: {error}") from None
    if any(gpus):
        reading.hosts[host] = {GPUS_PER_NUMA_ZONE: str(int(min(filter(None, gpus))))}
    else:
        reading.warnings.append(f"{host} gets no label, as its zones list no GPU")
    return reading


def nvlink_labels(gpus: list[Gpu], matrix: str) -> dict[str, str | None]:
    """The labels that the node agent sets. None removes one, and uncertain ones are left out."""
    labels: dict[str, str | None] = {}
    if gpus and (own := read_cliques(gpus, "").hosts.get("")) is not None:
        labels[CLIQUE] = own.get(CLIQUE)
    with suppress(InputError):
        labels |= read_matrix(matrix.splitlines(), "").hosts[""]
    return labels

"""Recognises each input file by its content, and hands it to the right reader."""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from closeknit.errors import InputError
from closeknit.fabric.known_nodes import KnownNodes
from closeknit.fabric.readers import ec2, hypernodes, infiniband, inside, providers, slurm, table
from closeknit.fabric.reading import Reading
from closeknit.files.inventory import Source
from closeknit.files.loader import take_documents
from closeknit.files.text import STANDARD_INPUT, files_under, parse_documents, read_text
from closeknit.health import smi

_STRUCTURED = re.compile(
    r"""\A\s*(\{|\[\s*[{\]])|^(- | *")?(apiVersion|kind|items|Instances|topology)"?:"""
    r"|^  topology:",
    re.MULTILINE,
)
_FENCE = re.compile(r"^```\w*", re.MULTILINE)
_PROMPT = re.compile(r"\w@([\w.-]+)[^\n]{0,200}?[$#>] *(?:sudo )?nvidia-smi")
_ENDINGS = re.compile(r"(\.(gz|xml|txt|out|log|topo|smi))+$", re.IGNORECASE)
_KINDS = (
    "ibnetdiscover, Slurm's topology.conf, EC2's instance topology, nvidia-smi -q -x, "
    "nvidia-smi topo -m, Volcano's HyperNodes, a list of Nodes, or a CSV whose header has a "
    "column named host"
)


def read_inputs(arguments: Iterable[str], machines: KnownNodes) -> list[tuple[str, Reading]]:
    """Read the files, and pair each reading with its file's name. Raises InputError.

    Any Node objects among them are added to `machines`.
    """
    found = []
    for host, path in _files(arguments):
        name = "standard input" if path == STANDARD_INPUT else path
        try:
            text = _FENCE.sub("", read_text(path))
            readings = _read_node(text, path, host) or _read_fabric(text, name, host, machines)
        except (InputError, msgspec.ValidationError) as error:
            raise InputError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None
        found += [(name, reading) for reading in readings]
    return found


def _files(arguments: Iterable[str]) -> Iterator[tuple[str | None, str]]:
    for argument in arguments:
        host, equals, path = argument.partition("=")
        if equals and re.fullmatch(r"[\w.-]+", host) and not os.path.lexists(argument):
            yield host, path
        elif os.path.isdir(argument):  # noqa: PTH112 (never raises)
            yield from ((None, each) for each in files_under(Path(argument), manifests_only=False))
        else:
            yield None, argument


def _read_node(text: str, path: str, host: str | None) -> list[Reading]:
    """Read nvidia-smi's output. It names no host, so a prompt or the file's name must."""
    lines = text.splitlines()
    if smi.XML_ROOT in text:
        gpus = smi.read_xml(text)
    else:
        gpus = smi.read_indented(lines) if "NVSMI LOG" in text else []
    has_matrix = inside.recognises_matrix(lines)
    if not (gpus or has_matrix):
        return []
    prompts = set(_PROMPT.findall(text))
    if len(prompts) > 1 or text.count(smi.XML_ROOT) > 1:
        raise InputError("it holds several reports of nvidia-smi; save one file for each node")
    told = host or next(iter(prompts), None)
    name = told or ("stdin" if path == STANDARD_INPUT else _ENDINGS.sub("", Path(path).name))
    readings = [inside.read_cliques(gpus, name)] if gpus else []
    readings += [inside.read_matrix(lines, name)] if has_matrix else []
    for reading in readings:
        reading.summary = (
            f"host {name}{'' if told else ' (named after the file)'}: {reading.summary}"
        )
    return readings


def _read_fabric(text: str, name: str, host: str | None, machines: KnownNodes) -> list[Reading]:
    if not text.strip():
        raise InputError("it is empty")
    if host:
        raise InputError(f"{host}= names the host of nvidia-smi's output, and this is not that")
    if _STRUCTURED.search(text):
        documents = [each for each in parse_documents(text, name) if each is not None]
        return _read_documents(documents, name, machines)
    lines = [line.strip(" \xa0") for line in text.splitlines()]
    flush = [line.strip() for line in lines]
    if infiniband.recognises(flush):
        return [infiniband.read(flush)]
    if slurm.recognises(flush):
        return slurm.read(flush)
    if table.recognises(lines):
        return [table.read(lines)]
    raise InputError(f"its kind is not recognised; closeknit imports {_KINDS}")


def _read_documents(documents: list[Any], name: str, machines: KnownNodes) -> list[Reading]:
    if documents and all(map(ec2.recognises, documents)):
        return [ec2.read(documents)]
    if len(documents) == 1 and slurm.recognises_yaml(documents[0]):
        return slurm.read_yaml(documents[0])
    readings = [inside.read_zones(each) for each in _zoned(documents)]
    before, hyper_nodes = dict(machines.nodes), len(hyper_nodes_in(machines))
    take_documents(documents, Source(name), machines.inventory)
    machines.refresh()
    if new := [node for key, node in machines.nodes.items() if before.get(key) != node]:
        readings.append(Reading("Nodes", providers.describe(new)))
    if readings or len(hyper_nodes_in(machines)) > hyper_nodes:
        return readings
    return [Reading("Kubernetes objects", "no Node", warnings=["It adds no Node"])]


def hyper_nodes_in(machines: KnownNodes) -> list[tuple[str, Any]]:
    """The HyperNodes that the files have held so far, each paired with its file's name."""
    others = machines.inventory.unknown
    return [(source.name, each) for each, _, source in others if hypernodes.recognises(each)]


def _zoned(documents: list[Any]) -> Iterator[Any]:
    for each in documents:
        if isinstance(each, dict) and each.get("kind") == "NodeResourceTopology":
            yield each
        elif isinstance(each, dict) and isinstance(each.get("items"), list):
            yield from _zoned(each["items"])

"""Reads each GPU's fields from `nvidia-smi -q`, as XML (`-x`) or as text."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from xml.etree import ElementTree

from closeknit.errors import InputError
from closeknit.health.findings import PCI, pci_address

XML_ROOT = "<nvidia_smi_log>"

_XML_END = "</nvidia_smi_log>"
_MAX_DEPTH = 6
_PROCESSES = re.compile(r"<processes>.*?(?:</processes>|\Z)", re.DOTALL)
_HEADING = re.compile(rf"GPU ({PCI})\.\d\s*$")


@dataclass(frozen=True)
class Gpu:
    """One GPU in nvidia-smi's report."""

    address: str
    """Its PCI address, such as `0000:29:00`, as in an Xid line."""
    fields: dict[str, str]
    """By lower-case path, such as `fabric/cliqueid`. The two forms name some fields differently."""

    @property
    def model(self) -> str:
        return self.fields.get("product_name", "")


def read_xml(text: str) -> list[Gpu]:
    """The GPUs of every report in the text. Raises InputError."""
    gpus = []
    # Only the root element is parsed. With no DTD, no entity can be defined, fetched or expanded.
    for report in text.split(XML_ROOT)[1:]:
        body, end, _ = report.partition(_XML_END)
        if not end:
            raise InputError(f"nvidia-smi's XML is cut short: it has no {_XML_END}")
        try:
            # Process names are users' text, and say nothing of the hardware.
            root = ElementTree.fromstring(XML_ROOT + _PROCESSES.sub("", body) + end)
        except ElementTree.ParseError as error:
            cause = str(error).partition(":")[0]
            raise InputError(f"nvidia-smi's XML cannot be read: {cause}") from None
        for gpu in root.iterfind("gpu"):
            address = pci_address(gpu.get("id", "")).partition(".")[0]
            gpus.append(Gpu(address, dict(_leaves(gpu, ()))))
    if not gpus:
        raise InputError("nvidia-smi's XML has no <gpu>")
    return gpus


def _leaves(parent: ElementTree.Element, path: tuple[str, ...]) -> Iterator[tuple[str, str]]:
    for child in parent:
        here = (*path, child.tag.lower())
        if not len(child):
            yield "/".join(here), (child.text or "").strip()
        elif len(here) < _MAX_DEPTH:
            yield from _leaves(child, here)


def read_indented(lines: Iterable[str]) -> list[Gpu]:
    """The GPUs of every plain-text report among the lines."""
    gpus: list[Gpu] = []
    margin: int | None = None
    sections: list[tuple[int, str]] = []
    for line in lines:
        content = line.lstrip()
        indent = len(line) - len(content)
        if match := _HEADING.match(content):
            gpus.append(Gpu(pci_address(match[1]), {}))
            margin, sections = indent, []
        elif content and margin is not None and indent <= margin:
            margin = None
        elif content and margin is not None:
            label, colon, value = content.partition(" : ")
            name = re.sub(r"\W+", "_", label.strip().lower())
            sections = [each for each in sections[:_MAX_DEPTH] if each[0] < indent]
            sections.append((indent, name))
            if colon:
                gpus[-1].fields["/".join(part for _, part in sections)] = value.strip()
    return [gpu for gpu in gpus if gpu.fields]

"""Reads and writes snapshots: lists of objects, cut down to the fields that scheduling reads.

The wire structs are the allow-list, so env values, commands, args and images never get here.
"""

import re
from collections.abc import Iterator
from itertools import zip_longest
from typing import Any

import msgspec

from closeknit.apis import kinds, volcano
from closeknit.apis.codec import ObjectError, encode
from closeknit.apis.keys import NAMESPACE_SELECTORS, NAMESPACE_TOLERATIONS, meant_for_us
from closeknit.apis.meta import Time, Wire
from closeknit.apis.scalars import to_time
from closeknit.convert.workloads.volcano_warnings import is_scheduler_key
from closeknit.convert.workloads.warnings import is_known
from closeknit.errors import InputError
from closeknit.files.inventory import Inventory
from closeknit.jobs.batch import INDEX
from closeknit.jobs.pod_owners import SIZE
from closeknit.model.cautions import Caution, Concern, texts

KIND = "Snapshot"
API_VERSION = f"{kinds.OUR_GROUP}/v1alpha1"
FORMAT_VERSION = 1
_KEPT = (INDEX, SIZE, *NAMESPACE_SELECTORS, *NAMESPACE_TOLERATIONS, *volcano.ANNOTATIONS)
_EXCLUSIVE = ".sigs.k8s.io/exclusive-topology"
"""Makes a JobSet or a LeaderWorkerSet invalid."""
_OLD_WORDS = {
    r"\(refused\)$": Concern.REFUSED,
    "has the queue label, but would run with no queue": Concern.RUNS_UNQUEUED,
    "^The imported Nodes": Concern.NODE_LACKS_STATUS,
    "skipped|duplicate in|is empty$": Concern.INPUT,
    "not queued": Concern.NOT_QUEUED,
}
"""The words of the warnings in older snapshots, which do not store what each is about."""


class Refused(Wire, frozen=True, omit_defaults=False):
    """An object of the cluster that could not be used, and why."""

    api_version: str
    kind: str
    namespace: str
    name: str
    problem: str


class Header(Wire, frozen=True, omit_defaults=False):
    """The fields of a snapshot other than its `items`."""

    format_version: int
    captured_at: Time
    live: bool = False
    warnings: tuple[str, ...] = ()
    refused: tuple[Refused, ...] = ()
    concerns: tuple[str, ...] = ()
    """What each of the warnings is about, in the same order."""


def write_snapshot(inventory: Inventory, now: float, live: bool) -> bytes:
    """JSON with one object a line, so that two snapshots can be compared with diff."""
    refused = tuple(
        Refused(error.kind.api_version, error.kind.name, error.namespace, error.name, error.problem)
        for error in inventory.refused
    )
    cautions = inventory.cautions()
    concerns = tuple(each.concern for each in cautions)
    header = Header(FORMAT_VERSION, to_time(now), live, tuple(texts(cautions)), refused, concerns)
    head = {"apiVersion": API_VERSION, "kind": KIND, **msgspec.to_builtins(header)}
    readable = (*kinds.READABLE, *kinds.in_house())
    items = (_scrubbed(encode(obj)) for kind in readable for obj in inventory.of(kind))
    lines = b",\n".join(map(msgspec.json.encode, items))
    return msgspec.json.encode(head)[:-1] + b',"items":[\n' + lines + b"\n]}\n"


def is_snapshot(document: dict[str, Any]) -> bool:
    ours = str(document.get("apiVersion")).startswith(f"{kinds.OUR_GROUP}/")
    return ours and document.get("kind") == KIND


def read_header(document: dict[str, Any], inventory: Inventory) -> bool:
    """Take in everything but the items. Returns whether they came from a cluster."""
    version = document.get("formatVersion")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise InputError(
            f"formatVersion: this snapshot has format {version}, and this closeknit reads "
            f"up to {FORMAT_VERSION}; upgrade closeknit"
        )
    try:
        header = msgspec.convert(document, Header)
    except msgspec.ValidationError as error:
        raise InputError(f"not a usable snapshot: {error}") from None
    inventory.captured_at = max(header.captured_at.timestamp(), inventory.captured_at or 0)
    inventory.notes += _cautions(header)
    for each in header.refused:
        if kind := kinds.find_kind(each.api_version, each.kind):
            inventory.refused.append(ObjectError(kind, each.namespace, each.name, each.problem))
        else:  # Its JobKind is among the items.
            who = f"{each.kind} {each.namespace}/{each.name}"
            inventory.note(f"{who}: {each.problem} (refused)", Concern.REFUSED)
    return header.live


def _cautions(header: Header) -> Iterator[Caution]:
    stored = header.concerns if len(header.concerns) == len(header.warnings) else ()
    for text, concern in zip_longest(header.warnings, stored):
        if concern not in tuple(Concern):
            matches = (each for words, each in _OLD_WORDS.items() if re.search(words, text))
            concern = next(matches, Concern.NO_EFFECT)
        yield Caution(text, Concern(concern))


def _scrubbed(tree: Any) -> Any:
    """Drop others' annotations. A misspelt one of ours keeps its key, for the warning."""
    if isinstance(tree, list):
        return [_scrubbed(item) for item in tree]
    if not isinstance(tree, dict):
        return tree
    if isinstance(meta := tree.get("metadata"), dict):
        meta.pop("resourceVersion", None)
    # Spark's roles and an AppWrapper's components have annotations outside any metadata.
    if isinstance(tree.get("annotations"), dict):
        kept = {
            key: value if key in _KEPT or is_known(key) else ""
            for key, value in tree.pop("annotations").items()
            if key in _KEPT
            or is_known(key)
            or meant_for_us(key)
            or key.endswith(_EXCLUSIVE)
            or is_scheduler_key(key)
        }
        if kept:
            tree["annotations"] = kept
    return {key: _scrubbed(value) for key, value in tree.items()}

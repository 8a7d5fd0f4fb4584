"""Renders `closeknit topology import`: manifests with a summary, a difference, or JSON."""

import json
from collections import Counter, defaultdict

import msgspec

from closeknit.fabric.importing import Imported
from closeknit.fabric.starter import assumptions, node_manifests, queue_manifests
from closeknit.install.bundle import to_yaml
from closeknit.model.text import listing, plural
from closeknit.views.text import node_ranges, plain

_MAX_SIZES = 16


def import_json(found: Imported) -> str:
    answer = {"levels": found.levels, "nodes": found.labels, "warnings": found.warnings}
    extra = {"inputs": found.inputs} | ({"changes": found.changes()} if found.nodes else {})
    return json.dumps(msgspec.to_builtins(answer | extra), indent=2, ensure_ascii=False)


def import_notes(found: Imported, gpus: int | None) -> list[str]:
    notes = [*_summary(found), *(_difference(found) if found.nodes else ())]
    notes += [f"Warning: {text}" for text in (*found.warnings, *assumptions(found, gpus))]
    return list(map(plain, notes))


def import_yaml(found: Imported, gpus: int | None, namespace: str, *, live: bool) -> str:
    """The manifests, after a summary in comments.

    A cluster's Nodes are left out: the difference stands for them, and `--apply` writes it.
    """
    manifests = queue_manifests(found, gpus, namespace)
    manifests += [] if live else node_manifests(found, gpus)
    return "".join(f"# {line}\n" for line in import_notes(found, gpus)) + to_yaml(manifests)


def _summary(found: Imported) -> list[str]:
    lines = [f"Read {each.file} ({each.kind}): {each.summary}." for each in found.inputs]
    members = found.members()
    if found.levels:
        lines.append(
            f"The Topology covers {plural(len(members), 'host')}. Its levels are these labels, "
            "from the widest to the narrowest:"
        )
    for depth, level in enumerate(found.levels, 1):
        paths = (tuple(found.labels[host][key] for key in found.levels[:depth]) for host in members)
        sizes = [size for _, size in sorted(Counter(paths).items())]
        shown = f"{listing(list(map(str, sizes)), _MAX_SIZES)} hosts"
        if len(set(sizes)) == 1:
            shown = plural(sizes[0], "host") + " each" * (len(sizes) > 1)
        elif len(sizes) > _MAX_SIZES:
            shown = f"{min(sizes)} to {max(sizes)} hosts each"
        lines.append(f"  {level} has {plural(len(sizes), 'domain')}, of {shown}.")
    return lines


def _difference(found: Imported) -> list[str]:
    alike = defaultdict(list)
    changes = found.changes()
    for change in changes:
        alike[change.label, change.new, change.old is not None, change.old].append(change.node)
    lines = [
        f"  Change {label} from {old} to {new} on {node_ranges(nodes, len(nodes))}."
        if replaces
        else f"  Add {label}={new} to {node_ranges(nodes)}."
        for (label, new, replaces, old), nodes in sorted(alike.items())
    ]
    changed = len({change.node for change in changes})
    if not changed:
        return ["No Node needs its labels changed."]
    return [f"These changes are needed to the labels of {plural(changed, 'Node')}:", *lines]

"""`plan`, `why` and `snapshot`, as the commands and the public Python API both call them."""

import os
import time
from collections.abc import Sequence
from datetime import datetime
from typing import TypeAlias

from closeknit.apis import kinds
from closeknit.apis.keys import DEFAULT
from closeknit.convert.workloads.workloads import is_finished, job_identity
from closeknit.errors import Forbidden, InputError
from closeknit.files.inventory import Inventory, Witness
from closeknit.files.loader import read_files
from closeknit.files.placeholder_nodes import suppose_nodes
from closeknit.files.snapshots import write_snapshot
from closeknit.files.unqueued import report_labels
from closeknit.planner.job_lookup import Wanted
from closeknit.planner.offline_cluster import OfflineCluster
from closeknit.planner.planning import Planning
from closeknit.planner.published import published_answer
from closeknit.planner.report import Answer, Plan

Path: TypeAlias = str | os.PathLike[str]


def plan(
    *files: Path,
    kubeconfig: Path | None = None,
    context: str | None = None,
    now: datetime | None = None,
) -> Plan:
    """What would start where, what would be evicted, and what waits.

    The cluster is read, and never written, if there is no file or if `kubeconfig` or `context` is
    given. `now` defaults to a snapshot's own time, or else the clock. Raises InputError.
    """
    inventory, _ = gather(files, kubeconfig, context)
    return Planning(OfflineCluster(inventory, clock(now, inventory))).plan()


def why(
    name: str,
    *files: Path,
    namespace: str | None = None,
    kubeconfig: Path | None = None,
    context: str | None = None,
    now: datetime | None = None,
) -> Answer:
    """One job's entry in the plan, with its blockers and remedies. Input is as for `plan`."""
    wanted = Wanted.parse(name, namespace)
    try:
        inventory, home = gather(files, kubeconfig, context)
    except Forbidden:
        if files or now:
            raise
        return _ask_controller(wanted, kubeconfig, context)
    cluster = OfflineCluster(inventory, clock(now, inventory))
    planning = Planning(cluster)
    refs = {key: gang.ref for key, gang in planning.gangs.items()}
    return planning.why(wanted.among(refs, home or DEFAULT, cluster.left_out))


def snapshot(
    *files: Path,
    kubeconfig: Path | None = None,
    context: str | None = None,
    now: datetime | None = None,
) -> bytes:
    """A file on which `plan` and `why` answer as they would now. Input is as for `plan`."""
    inventory, home = gather(files, kubeconfig, context)
    at = clock(now, inventory)
    saved = write_snapshot(inventory, at, live=home is not None or inventory.from_cluster)
    if files:
        OfflineCluster(inventory, at)  # Refuse bad input now, while its file can still be named.
    return saved


def gather(
    files: Sequence[Path],
    kubeconfig: Path | None,
    context: str | None,
    witness: Witness | None = None,
    *,
    every_kind: bool = False,
) -> tuple[Inventory, str | None]:
    """The objects; and the context's namespace, if a cluster was read.

    With `every_kind`, a cluster's other kinds are searched for the queue label.
    """
    inventory, home = Inventory(witness), None
    if kubeconfig or context or not files:
        from closeknit.planner.cluster_reader import read_cluster, read_labelled

        home = read_cluster(inventory, kubeconfig, context)
        if every_kind:
            read_labelled(inventory, kubeconfig, context)
    read_files(files, inventory)
    report_labels(inventory)
    suppose_nodes(inventory)
    if home is None and not inventory and inventory.captured_at is None:
        hint = next(iter(inventory.warnings()), "the list is empty")
        named = ", ".join(os.fspath(file) for file in files[:3])
        raise InputError(f"{named}: there is no object that closeknit reads ({hint})")
    return inventory, home


def clock(now: datetime | None, inventory: Inventory) -> float:
    if now is not None:
        return now.timestamp()
    return float(int(time.time())) if inventory.captured_at is None else inventory.captured_at


def _ask_controller(wanted: Wanted, kubeconfig: Path | None, context: str | None) -> Answer:
    from closeknit.planner.cluster_reader import read_workloads

    inventory = Inventory()
    home = read_workloads(inventory, kubeconfig, context, wanted.namespace)
    current, refs, finished = {}, {}, {}
    for workload in inventory.of(kinds.WORKLOAD):
        key, ref = workload.metadata.key, f"{home}/{job_identity(workload)[1]}"
        if is_finished(workload):
            finished[ref] = "has finished"
        else:
            current[key], refs[key] = workload, ref
    return published_answer(current[Wanted(wanted.name, home).among(refs, home, finished)])

"""The clusters and traces of quality.py."""

import csv
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from random import Random

from msgspec.structs import replace

from closeknit.files.inventory import Inventory
from closeknit.files.loader import read_files
from closeknit.files.text import read_text
from closeknit.model import HOSTNAME, FrozenMap, Mode, Node, Slice, Topology, TopologyRequest
from closeknit.simulator.cluster import GPU, Cluster, to_cluster
from closeknit.simulator.jobs import Job
from closeknit.simulator.traces import read_trace
from closeknit.simulator.traces.drafting import Drafter, in_order

DAY = 86400
DAYS = 21
ITP_DAYS, KALOS_DAYS = 28, 90
SLICE_GPUS = 64
LIMITS = (DAY / 24, DAY / 6, DAY / 2, DAY, 3 * DAY, 7 * DAY, 14 * DAY, 30 * DAY)
LOAD = 0.88
"""What the mixed trace offers its cluster."""

Case = tuple[Cluster, list[Job]]


def racks(data: Path) -> Cluster:
    inventory = Inventory()
    read_files([data / "bench/cluster.json.gz"], inventory)
    return to_cluster(inventory)


def clos(data: Path) -> Cluster:
    """Alibaba's 847 hosts under their switches, taken to have 8 GPUs each."""
    levels = ("example.com/aggregation", "example.com/leaf", HOSTNAME)
    hosts = csv.DictReader(read_text(str(data / "data/fabric/lingjun-topo.csv")).splitlines())
    paths = ((host["PSW"], host["ASW"], f"host-{index:03}") for index, host in enumerate(hosts))
    room = FrozenMap({GPU: 8, "pods": 110})
    nodes = (Node(path[-1], FrozenMap(zip(levels, path, strict=True)), room) for path in paths)
    return Cluster([Topology("clos", levels), *nodes])


def source(data: Path, name: str, drafter: Drafter) -> list[Job]:
    return in_order(read_trace(str(data / "data/traces" / name), Drafter(drafter.cluster)))


def lab(jobs: list[Job], drafter: Drafter, start: float, days: float) -> Iterator[Job]:
    """The jobs of some days, with their submissions squeezed into 21."""
    for job in jobs:
        if 0 <= (submit := (job.submit - start) * DAYS / days) < DAYS * DAY:
            name = f"lab-{start:.0f}-{job.gang.key}"
            yield drafter.job(
                name, ("default", "lab"), job.gang.pod_sets, submit // 1, job.duration
            )


def prod(data: Path, drafter: Drafter, share: float, shift: int) -> Iterator[Job]:
    """A random share of Kalos's large jobs, in whole slices, on a circle of 21 days."""
    wide, narrow = drafter.cluster.levels
    per_pod, random = drafter.cluster.usual_node[1], Random(shift)
    sliced = TopologyRequest(Mode.PREFERRED, wide, (Slice(narrow, SLICE_GPUS // per_pod),))
    for job in source(data, "acme-kalos-completed.csv", drafter):
        if job.gang.gpus >= SLICE_GPUS and random.random() < share:
            slices = -(-job.gang.gpus // SLICE_GPUS)
            request = sliced if slices > 1 else TopologyRequest(Mode.REQUIRED, narrow)
            shape = drafter.pod_sets(slices * SLICE_GPUS // per_pod, per_pod, request)
            submit = (job.submit + shift * DAY) * DAYS / KALOS_DAYS % (DAYS * DAY) // 1
            name = f"prod-{shift}-{job.gang.key}"
            yield drafter.job(name, ("default", "prod"), shape, submit, job.duration, priority=100)


def mixed(data: Path) -> Case:
    cluster = racks(data)
    return cluster, in_order(read_trace(str(data / "bench/mixed-21d.csv.gz"), Drafter(cluster)))


def limited(data: Path) -> Case:
    """The mixed trace, with each job given the shortest round time limit that it ends within."""
    cluster, jobs = mixed(data)

    def limit(job: Job) -> float:
        return next((step for step in LIMITS if step > job.duration), 2 * job.duration)

    return cluster, [replace(job, gang=replace(job.gang, time_limit=limit(job))) for job in jobs]


def stretch(data: Path, first_day: int) -> Case:
    """The mixed trace's recipe, which starts at day 2 of ITP, from another day."""
    drafter = Drafter(racks(data))
    itp = source(data, "itp-raw-traces.tar.gz", drafter)
    jobs = [*lab(itp, drafter, first_day * DAY, ITP_DAYS), *prod(data, drafter, 0.5, first_day)]
    return drafter.cluster, at_load(jobs, drafter.cluster)


def philly(data: Path) -> Case:
    """Philly offers far less than ITP in a day, so its busiest weeks are squeezed harder."""
    drafter = Drafter(racks(data))
    small = source(data, "philly.csv", drafter)
    days = lab(small, drafter, small[0].submit + 25 * DAY, 4 * DAYS)
    return drafter.cluster, at_load([*days, *prod(data, drafter, 0.5, 0)], drafter.cluster)


def lingjun(data: Path) -> Case:
    """Nearly three times the GPUs take both halves of ITP at once, and all of Kalos."""
    drafter = Drafter(clos(data))
    itp = source(data, "itp-raw-traces.tar.gz", drafter)
    halves = (job for day in (2, 30) for job in lab(itp, drafter, day * DAY, ITP_DAYS))
    return drafter.cluster, at_load([*halves, *prod(data, drafter, 1, 2)], drafter.cluster)


def at_load(jobs: list[Job], cluster: Cluster) -> list[Job]:
    work = sum(job.duration * job.gang.gpus for job in jobs)
    return in_order(jobs, speed_up=LOAD * cluster.capacity * DAYS * DAY / work)


CASES: dict[str, Callable[[Path], Case]] = {
    "mixed": mixed,
    "limited": limited,
    "itp-16": partial(stretch, first_day=16),
    "itp-30": partial(stretch, first_day=30),
    "philly": philly,
    "lingjun": lingjun,
}

"""Turns the options of `closeknit simulate` into an experiment that is ready to run."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from dataclasses import replace as replace_fields
from pathlib import Path

from msgspec.structs import replace

from closeknit.apis.scalars import FieldError, parse_duration, shown
from closeknit.errors import InputError
from closeknit.files.inventory import Inventory
from closeknit.files.loader import read_files
from closeknit.history.address import printable
from closeknit.model import ClusterQueue, Flavor, Node, Policy, Topology, Verdict
from closeknit.model.bookings import Booking
from closeknit.model.text import clock, listing
from closeknit.planner.api import gather
from closeknit.simulator.baselines import SETUPS
from closeknit.simulator.cluster import Cluster, to_cluster
from closeknit.simulator.experiment import Experiment, Variant
from closeknit.simulator.faults import read_faults
from closeknit.simulator.jobs import Job, JobBehavior
from closeknit.simulator.metrics import Window, origin, steady_window
from closeknit.simulator.presets import preset_facts
from closeknit.simulator.traces import read_trace
from closeknit.simulator.traces.drafting import Drafter, in_order

_USUAL_CHECKPOINTS = 1800.0
_ALL_BASELINES = "baselines"
_REQUEUE = "requeue"


@dataclass(frozen=True)
class Request:
    """The options of `closeknit simulate`, as typed."""

    trace: str
    files: Sequence[str] = ()
    preset: str | None = None
    kubeconfig: Path | None = None
    context: str | None = None
    compare: Sequence[str] = ()
    checkpoint_every: str | None = None
    restart_cost: str | None = None
    speed_up: float = 1.0
    window: str | None = None
    faults: str | None = None


def prepare(request: Request) -> Experiment:
    """Read the cluster and the trace, and set up the variants. Raises InputError."""
    if not 1e-3 <= request.speed_up <= 1e6:
        raise InputError("--speed-up: it must be between 0.001 and 1000000")
    if [request.trace, *request.files, *request.compare].count("-") > 1:
        raise InputError("standard input can stand for only one file")
    cluster = _cluster(request)
    drafter = Drafter(cluster)
    jobs = in_order(read_trace(request.trace, drafter), request.speed_up)
    behavior, window = _behavior(request, cluster.policy), _window(request.window, jobs)
    variants = variants_for(cluster, jobs, request.compare)
    if request.faults is not None:
        variants = [under_faults(each, jobs, request.faults) for each in variants]
    warnings = [f"{printable(request.trace)}: {text}" for text in drafter.warnings()]
    if not (request.preset or cluster.of(ClusterQueue)):
        warnings.append("There is no ClusterQueue, so each queue of the trace may use every node.")
    if not cluster.of(Topology):
        warnings.append(
            "There is no Topology, so only the levels that jobs name are known, and domains with "
            "one name count as one. Add a Topology to the files."
        )
    if window and window.start >= max(job.submit + job.duration for job in jobs):
        warnings.append("--window begins after the trace's jobs are due to have ended.")
    for variant in variants:
        if variant.baseline is None:
            warnings += _warnings(variant.cluster, jobs)
            warnings += _unplayed(variant, cluster.policy)
        elif variant.cluster.of(Booking):
            warnings.append("The baselines know no Bookings, and run as if there were none.")
    name = "standard input" if request.trace == "-" else Path(printable(request.trace)).name
    return Experiment(name, jobs, behavior, window, variants, [*dict.fromkeys(warnings)])


def _cluster(request: Request) -> Cluster:
    cluster = Cluster(preset_facts(request.preset) if request.preset else ())
    if request.files or request.kubeconfig or request.context or not request.preset:
        cluster = _laid_over(cluster, gather(request.files, request.kubeconfig, request.context)[0])
    if not cluster.capacity:
        raise InputError(
            f"{', '.join(request.files[:3]) or 'the cluster'}: no Ready Node has a free GPU; "
            "add the output of `kubectl get nodes -o yaml`, or --preset nvl72"
        )
    return cluster


def _laid_over(base: Cluster, inventory: Inventory) -> Cluster:
    """The base cluster with an inventory applied.

    Link rates describe the hardware, so a policy that has none keeps the base's.
    """
    cluster = to_cluster(inventory, base.facts)
    rates = cluster.policy.link_rates or base.policy.link_rates
    return cluster.plus(replace(cluster.policy, link_rates=rates))


def variants_for(cluster: Cluster, jobs: Sequence[Job], compare: Sequence[str]) -> list[Variant]:
    """The engine on the cluster as it is, then each baseline or file that is named."""
    gangs = [job.gang for job in jobs]
    base = cluster.with_queues_for(gangs)
    variants = [Variant("closeknit", "the engine, on the cluster as given", base)]
    names = (name for each in compare for name in (SETUPS if each == _ALL_BASELINES else [each]))
    for name in dict.fromkeys(names):
        if setup := SETUPS.get(name):
            variants.append(Variant(name, setup.description, base, setup))
        elif name == _REQUEUE:
            health = replace(base.policy.health, hot_swap=False)
            plain = base.plus(replace(base.policy, health=health, spares=None))
            variants.append(Variant(name, "the engine, with no hot swap and no spares", plain))
        else:
            changed = _laid_over(cluster, _changes(name)).with_queues_for(gangs)
            short = Path(name).name
            label = name if not short or any(each.name == short for each in variants) else short
            variants.append(Variant(label, f"the engine, with {name} laid over", changed))
    return variants


def under_faults(variant: Variant, jobs: Sequence[Job], source: str) -> Variant:
    """The variant with node faults.

    Faults cease at twice the trace's length, so that every replay ends.
    """
    if variant.baseline:
        raise InputError(
            f"--compare {variant.name}: the baselines do not model faults; "
            f"use --compare {_REQUEUE}, or a policy file"
        )
    start = jobs[0].submit
    end = start + 2 * (max(job.submit + job.duration for job in jobs) - start)
    faults = read_faults(source, sorted(variant.cluster.gpus), start, end)
    return replace_fields(variant, faults=faults)


def _changes(path: str) -> Inventory:
    if path != "-" and not Path(path).exists():
        known = ", ".join([*SETUPS, _ALL_BASELINES, _REQUEUE])
        raise InputError(f"--compare: {shown(path)} is neither a file nor one of {known}")
    inventory = Inventory()
    read_files([path], inventory)
    if not inventory:
        raise InputError(f"{path}: there is no object that closeknit reads")
    return inventory


def _behavior(request: Request, policy: Policy) -> JobBehavior:
    interval = policy.checkpoints.interval or _USUAL_CHECKPOINTS
    cost = policy.checkpoints.restart_cost
    if request.checkpoint_every is not None:
        interval = parse_duration(request.checkpoint_every, "--checkpoint-every")
    if request.restart_cost is not None:
        cost = parse_duration(request.restart_cost, "--restart-cost")
    return JobBehavior(interval or None, cost)


def _window(text: str | None, jobs: Sequence[Job]) -> Window | None:
    if text is None:
        return steady_window(jobs)
    if text == "all":
        return None
    parts = text.split(":")
    if len(parts) != 2:
        raise FieldError("--window", f"{shown(text)} is not `all`, or FROM:TO such as 3d:21d")
    start, end = (origin(jobs) + parse_duration(part, "--window") for part in parts)
    if end <= start:
        raise FieldError("--window", "it must end after it starts")
    return Window(start, end)


def _unplayed(variant: Variant, first: Policy) -> Iterator[str]:
    """Settings of its policy that cannot change this replay, and might be thought to."""
    policy, usual = variant.cluster.policy, Policy()
    for field, flag in (("interval", "--checkpoint-every"), ("restart_cost", "--restart-cost")):
        own, *others = (getattr(each.checkpoints, field) for each in (policy, first, usual))
        if own not in others:
            yield (
                f"{variant.name}: jobs checkpoint and restart alike in every run, whatever its "
                f"spec.checkpoints says. To try another value, run again with {flag}."
            )
    if replace(policy.timeouts, repair=usual.timeouts.repair) != usual.timeouts:
        yield "Of spec.timeouts, only repair has an effect: simulated starts never fail."
    if policy.pods_ready != usual.pods_ready:
        yield "spec.waitForPodsReady has no effect: simulated jobs start at once."
    if policy.verification:
        yield "spec.verification has no effect: its tests are not simulated."


def _warnings(cluster: Cluster, jobs: Sequence[Job]) -> Iterator[str]:
    yield from cluster.warnings
    engine = cluster.engine()
    engine.review_bookings(jobs[0].submit)
    yield from engine.warnings()
    for booking in cluster.of(Booking):
        if booking.start > max(job.submit + job.duration for job in jobs):
            begins = clock(jobs[0].submit)
            yield f"Booking {booking.name} lies after the trace, which begins at {begins}."
    flavors = [flavor.node_labels.items() for flavor in cluster.of(Flavor)]
    barren = sorted(
        node.name
        for node in cluster.of(Node)
        if node.name in cluster.gpus
        if engine.health(node.name, jobs[0].submit).verdict is Verdict.FAULTY
        or not any(labels <= node.labels.items() for labels in flavors)
    )
    if barren:
        yield f"Faulty or in no ResourceFlavor, and so counted as idle: {listing(barren, 3)}."
    if not cluster.policy.link_rates and any(job.comm_fraction for job in jobs):
        yield "comm_fraction has no effect: the SchedulerPolicy has no spec.linkRates."
    for window in cluster.policy.maintenance:
        later = window.start > max(job.submit + job.duration for job in jobs)
        if later or window.end <= jobs[0].submit:
            effect = " Jobs with no time limit still keep off its nodes until it ends."
            yield (
                f"Maintenance window {window.name} lies outside the trace, which begins at "
                f"{clock(jobs[0].submit)}.{effect if later and window.hold_from is None else ''}"
            )

"""Workloads as a recorder would see them, and a history that is written without a cluster."""

from contextlib import closing
from datetime import UTC, datetime

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.history.database import Database
from closeknit.history.jobs import every_job
from closeknit.history.sightings import sighting_of
from closeknit.history.timeline import Moment
from closeknit.history.writer import Position, Seen, Writer
from closeknit.sandbox import objects
from closeknit.sandbox.objects import GPU

START = datetime(2026, 3, 1, tzinfo=UTC).timestamp()


def at(hours):
    return START + round(hours * 3600)


def stamp(hours):
    return datetime.fromtimestamp(at(hours), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def condition(type_, hours, reason="", status="True", message=""):
    named = {"type": type_, "status": status, "reason": reason or type_, "message": message}
    return named | {"lastTransitionTime": stamp(hours)}


def workload(name, created=0, pods=2, user="", namespace="default", **spec):
    """A waiting Workload whose pods have 4 GPUs each."""
    pod_set = {"name": "main", "count": pods, "template": objects.job(name)["spec"]["template"]}
    made = objects.kueue("Workload", name, spec={"queueName": "q", "podSets": [pod_set], **spec})
    made["metadata"] |= {
        "namespace": namespace,
        "uid": f"{namespace}-{name}-{created}",
        "creationTimestamp": stamp(created),
        "annotations": {"closeknit.dev/submitted-by": user},
    }
    return made


def admission(nodes, queue="team", flavor=objects.FLAVOR):
    part = {
        "domainCount": len(nodes),
        "valuesPerLevel": [{"individual": {"roots": list(nodes)}}],
        "podCounts": {"universal": 1},
    }
    given = {
        "name": "main",
        "count": len(nodes),
        "flavors": {"cpu": "any", GPU: flavor},
        "resourceUsage": {GPU: str(4 * len(nodes))},
        "topologyAssignment": {"levels": ["kubernetes.io/hostname"], "slices": [part]},
    }
    return {"clusterQueue": queue, "podSetAssignments": [given]}


def admitted(waiting, hours, *more, nodes=("n1", "n2"), own=None, **where):
    conditions = [condition("Admitted", hours), *more]
    status = {"admission": admission(nodes, **where), "conditions": conditions}
    return waiting | {"status": status | {"closeknit": own or {}}}


def finished(waiting, began, hours, **how):
    return admitted(waiting, began, condition("Finished", hours, "Succeeded"), **how)


def eviction(hours, lost_hours, cause="InClusterQueue"):
    told = {"at": stamp(hours), "cause": cause, "message": "Evicted for default/urgent."}
    return {"lastEviction": told | {"lostGPUSeconds": lost_hours * 3600}}


def evicted(waiting, hours, lost_hours, *more, **how):
    conditions = [condition("Evicted", hours, "Preempted"), *more]
    own = eviction(hours, lost_hours, **how)
    return waiting | {"status": {"conditions": conditions, "closeknit": own}}


def seen(manifest, hours=0, *, in_gap=False, deleted=False):
    sighting = sighting_of(decode(kinds.WORKLOAD, manifest), lambda *_: "team")
    return Seen(sighting, Moment(at(hours), in_gap), deleted)


def position(hours):
    return Position("https://cluster", "1", START, at(hours))


def write(address, changes, until=100):
    """Each change in a batch of its own."""
    with closing(Database(address, create=True)) as database:
        writer = Writer(database)
        for number, change in enumerate(changes, 1):
            writer.write(number, [change], position(until))


def recorded(address):
    with closing(Database(address)) as database, database.reading() as connection:
        return {job.name: job for job in every_job(connection)}

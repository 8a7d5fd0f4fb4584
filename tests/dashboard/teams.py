"""Two teams' objects and recorded history. All that belongs to the rival team has a marked name."""

from contextlib import closing

from serving import get

from closeknit.dashboard.researcher import OPEN
from closeknit.dashboard.site import QUESTIONS
from closeknit.history.database import Database
from closeknit.history.records import Job, Run
from closeknit.history.schema import progress
from closeknit.history.writer import save_jobs
from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK

MARK = "zebra"
RIVAL = f"{MARK}-space"
HOUR = 3600


def within(namespace, obj):
    obj["metadata"]["namespace"] = namespace
    return obj


def job(name, pods, hours=None, namespace="default", **options):
    made = objects.job(name, pods, **{"queue": "team", "required": RACK, **options})
    if hours:
        made["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = str(hours * HOUR)
    return within(namespace, made)


def rival_job(name, pods, hours=None, **options):
    return job(f"{MARK}-{name}", pods, hours, RIVAL, **options)


def shared_queue(gpus):
    """A ClusterQueue that both teams use, in which the more urgent job evicts the other."""
    return [
        *objects.fabric(),
        *objects.queue("team", gpus, preemption={"withinClusterQueue": "LowerPriority"}),
        within(RIVAL, objects.kueue("LocalQueue", "team", spec={"clusterQueue": "team"})),
        objects.kueue("WorkloadPriorityClass", "high", value=100),
    ]


def past_job(ref, user, queue, *runs, outcome="Succeeded"):
    """Each run is its GPUs, the times of its queueing, start and end, and any eviction's words."""
    namespace, name = ref.split("/", 1)
    records = tuple(
        Run(queue, gpus, queued, began, ended, evicted=bool(told), message=told, lost_from=lost)
        for gpus, queued, began, ended, told in runs
        for lost in [began if told else None]
    )
    times = records[0].queued_at, records[-1].ended_at
    return Job(ref, namespace, name, "Job", user, queue, 0, None, "[]", *times, outcome, records)


def write_history(path, now, *more):
    """`default/tune` used 8 GPUs for 1 and then 2 hours. The rival used 16 for 24 hours."""

    def ago(*hours):
        return [now - each * HOUR for each in hours]

    evicted = f"Displaced by {RIVAL}/{MARK}-gone, which has a higher priority."
    jobs = [
        past_job(
            "default/tune", "ann", "team", (8, *ago(9, 8, 7), evicted), (8, *ago(7, 4, 2), "")
        ),
        past_job(f"{RIVAL}/{MARK}-gone", f"{MARK}-user", "other", (16, *ago(28, 28, 4), "")),
        *more,
    ]
    with closing(Database(str(path), create=True)) as database, database.writing() as connection:
        save_jobs(connection, jobs, {})
        connection.execute(progress.update().values(seen_from=now - 1000 * HOUR, seen_until=now))
    return path


def assert_rival_is_hidden(url, shapes):
    """Asks every route as an operator and from `default`. Returns the text that each one got."""
    jobs = get(url, "overview")[1]["jobs"]
    queries = {
        "job": [{"name": each["key"]} for each in jobs] + [{"name": jobs[-1]["ref"]}],
        "node": [{"name": "r02-n01"}],
        "room": [{"gpus": 4}, {"gpus": 8}],
        "what-if": [*shapes, shapes[0] | {"queue": f"{RIVAL}/team"}],
        "usage": [{"by": "user"}, {"by": "namespace"}, {"find": "gone"}],
    }
    marked, operators, researchers = set(), "", ""
    for question in QUESTIONS:
        for query in queries.get(question, [{}]):
            status, seen = get(url, question, "default", **query)
            assert MARK not in str(seen), (question, query, seen)
            assert (status == 403) == (question not in OPEN)
            whole = str(get(url, question, **query))
            marked |= {question} if MARK in whole else set()
            operators, researchers = operators + whole, researchers + str(seen)
    assert marked >= {"overview", "job", "what-if", "calendar", "usage"}
    return operators, researchers

"""Small clusters and traces for the simulator's tests."""

import json

from closeknit.sandbox import objects
from closeknit.simulator.events import event_lines
from closeknit.simulator.setup import Request, prepare

COLUMNS = (
    "name,submit,duration,pods,gpus_per_pod,queue,priority,required,preferred,"
    "slice_level,slice_size,time_limit,comm_fraction"
)
PREEMPTS = {"preemption": {"withinClusterQueue": "LowerPriority"}}


def hall(racks=1, nodes=2, quota=1000, **spec):
    """Racks of 4-GPU nodes, and the queue `q`."""
    machines = objects.racks(range(1, racks + 1), nodes)
    return [*machines, *objects.fabric(), *objects.queue("q", quota, **spec)]


def row(name, submit, duration, pods=1, gpus=4, **more):
    given = {"name": name, "submit": submit, "duration": duration, "pods": pods} | more
    return ",".join(str({"gpus_per_pod": gpus, **given}.get(c, "")) for c in COLUMNS.split(","))


class Desk:
    """Saves inputs in one folder, and replays them."""

    def __init__(self, folder):
        self.folder = folder

    def save(self, name, content):
        if isinstance(content, list):
            content = json.dumps(content)
        path = self.folder / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    def experiment(self, cluster, rows, **options):
        trace = rows if isinstance(rows, str | bytes) else "\n".join([COLUMNS, *rows])
        files = [self.save("cluster.json", cluster)]
        return prepare(Request(self.save("trace", trace), files, **options))

    def replay(self, cluster, rows, **options):
        """The last run's figures, and its events."""
        experiment = self.experiment(cluster, rows, **options)
        run = experiment.run(experiment.variants[-1])
        return run.figures, [json.loads(line) for line in event_lines(run.replay.log)]


def times(events, kind):
    return [(each["job"], each["time"]) for each in events if each["event"] == kind]

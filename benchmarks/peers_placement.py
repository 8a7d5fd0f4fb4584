"""Where closeknit, Kueue, KAI, Volcano and Slurm place the gangs of recorded cases.

    python benchmarks/peers_placement.py placements.jsonl --kai-scheduler ... --slurm FOLDER

Kueue's answers are those that the file records. docs/comparison.md describes the method.
"""

import argparse
import json
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import peers
from peers import CannotExpress, Closeknit, Job, Kai, Queue, Setup, Volcano
from peers.interface import is_bound
from peers.placement_cases import NODE_GPUS, Case, block_of, rack_of, read_cases, verdict
from peers.slurm import Slurm

import closeknit
from closeknit.sandbox import Sandbox, SandboxError, objects
from closeknit.views.text import table

KINDS = (Closeknit, Kai, Volcano, Slurm)
SETUP = Setup([Queue("q0", 1_000_000)], preemption=False)
PROBE = Case("probe", {"b0-r0-n0": 8, "b0-r0-n1": 8}, 1, 1, True, "rack", 1, [1, 1, 1], None)
"""Once its pod is bound, the scheduler has read the cluster. KAI refuses a one-node Topology."""
SIDE_BY_SIDE = 75
QUIET = 3.0
"""A refusal stands once no pod has been bound for this many seconds."""


def hall(case):
    return f"in-{case.name}"


def cluster_of(case):
    """Its nodes, and a pod on each for the GPUs in use."""
    for node, free in case.free.items():
        name = f"{case.name}.{node}"
        labels = {
            hall(case): "true",
            objects.BLOCK: f"{case.name}-{block_of(node)}",
            objects.RACK: f"{case.name}-{rack_of(node)}",
        }
        yield objects.node(name, labels, NODE_GPUS)
        if free < NODE_GPUS:
            spec = objects.job(name, gpus=NODE_GPUS - free)["spec"]["template"]["spec"]
            spec |= {"nodeName": name, "terminationGracePeriodSeconds": 0}
            yield {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}


def job_of(case):
    level = objects.BLOCK if case.level == "block" else objects.RACK
    return Job(
        case.name,
        case.pods,
        case.gpus,
        rack_slice=case.rack_slice if case.rack_slice > 1 else None,
        node_selector={hall(case): "true"},
        **{"required" if case.required else "preferred": level},
    )


def planned(case):
    """closeknit's answer, from `plan` on the manifests that `serve` would be given."""
    scheduler = Closeknit(None, None, SETUP)
    items = [*cluster_of(case), *scheduler.configuration(), *scheduler.manifests(job_of(case))]
    with tempfile.NamedTemporaryFile("w", suffix=".json") as file:
        json.dump({"apiVersion": "v1", "kind": "List", "items": items}, file)
        file.flush()
        (entry,) = closeknit.plan(Path(file.name)).workloads
    return [pod.node.partition(".")[2] for pod in sorted(entry.pods, key=lambda p: p.rank)] or None


def side_by_side(kind, sandbox, args, cases):
    """KAI's or Volcano's answers to cases that share a cluster, each on nodes of its own."""
    jobs = [job_of(case) for case in (PROBE, *cases)]
    sandbox.create_all(each for case in (PROBE, *cases) for each in cluster_of(case))
    setup = SETUP._replace(halls=[hall(case) for case in (PROBE, *cases)])
    with kind(sandbox, args, setup) as scheduler:

        def bound():
            nodes = defaultdict(dict)
            for pod in filter(is_bound, sandbox.list("Pod", labels=peers.JOB_LABEL)):
                rank = int(pod["metadata"]["name"].rpartition("-")[2])
                nodes[peers.job_of(pod)][rank] = pod["spec"]["nodeName"].partition(".")[2]
            return {name: [ranks[n] for n in sorted(ranks)] for name, ranks in nodes.items()}

        def answered():
            time.sleep(1)
            placed = bound()
            groups = sandbox.list("PodGroup")
            refused = {each["metadata"]["name"] for each in groups if scheduler.is_refused(each)}
            if all(job.name in placed or job.name in refused for job in jobs):
                if any(len(placed.get(job.name, ())) < job.pods for job in jobs):
                    time.sleep(QUIET)
                return placed == bound() and placed
            return None

        sandbox.create_all(pod for job in jobs for pod in scheduler.bare_pods(job))
        sandbox.create(scheduler.pod_group(jobs[0]))
        scheduler.wait_until(bound, "bind a first pod")
        sandbox.create_all(map(scheduler.pod_group, jobs[1:]))
        placed = scheduler.wait_until(answered, "answer every case")
    return {case.name: placed.get(case.name) for case in cases}


def answers(kind, args, cases):
    """By case, each rank's node or None. A case that cannot be expressed is left out."""
    if kind is Closeknit:
        return {case.name: planned(case) for case in cases}
    found = {}
    if kind is Slurm:
        slurm = Slurm(args.slurm)
        for case in cases:
            try:
                found[case.name] = slurm.place(case)
            except CannotExpress:
                continue
        return found
    for group in batches(cases, max(args.side_by_side, SIDE_BY_SIDE)):
        with Sandbox(controller_manager=False, scheduler=False, kubelet=False) as sandbox:
            for batch in batches(group, args.side_by_side):
                sandbox.reset()
                found |= side_by_side(kind, sandbox, args, batch)
    return found


def batches(cases, size):
    return (cases[at : at + size] for at in range(0, len(cases), size))


def row(name, cases, found):
    counts = Counter(verdict(case, found[case.name]) for case in cases if case.name in found)
    feasible = sum(case.name in found for case in cases if case.fewest)
    columns = (counts[each] for each in ("fewest", "wider", "refused", "broken"))
    return [name, *map(str, (len(found), feasible, *columns))]


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("cases", type=Path, help="a file with one case a line")
    parser.add_argument("--first", type=int, metavar="N", help="only so many cases")
    parser.add_argument("--side-by-side", type=int, default=SIDE_BY_SIDE, metavar="N")
    parser.add_argument("--answers", type=Path, metavar="FOLDER", help="keep every answer here")
    peers.add_options(parser, KINDS)
    parser.set_defaults(kueue_checkout=None)
    args = parser.parse_args()
    cases = read_cases(args.cases)[: args.first]
    found = {"Kueue": {case.name: case.kueue for case in cases}}
    for kind in peers.chosen(parser, args, KINDS):
        found[kind.name] = answers(kind, args, cases)
        if args.answers:
            args.answers.mkdir(parents=True, exist_ok=True)
            (args.answers / f"{kind.name}.json").write_text(json.dumps(found[kind.name]))
    heading = ["SCHEDULER", "CASES", "FEASIBLE", "FEWEST", "WIDER", "REFUSED", "BROKE A RULE"]
    print("\n".join(table([heading, *(row(name, cases, each) for name, each in found.items())])))
    if "Slurm" in found:
        shared = [case for case in cases if case.name in found["Slurm"]]
        rows = (row(n, shared, {c.name: each[c.name] for c in shared}) for n, each in found.items())
        print("\nThe cases that Slurm can express:", *table([heading, *rows]), sep="\n")


if __name__ == "__main__":
    try:
        main()
    except (SandboxError, OSError) as error:
        raise SystemExit(f"peers_placement.py: {error}") from None

"""What the admission policies cost the API server: processor time a write, with and without them.

python benchmarks/guards.py
"""

import itertools
import time
from statistics import median

from rig import cpu

from closeknit.apis import keys
from closeknit.install.admission_policies import admission_policies
from closeknit.sandbox import Sandbox, objects

WRITES = 400
ROUNDS = 3
NUMBERS = itertools.count()


def pod(managed):
    """As the Job controller would make it."""
    template = objects.job("train")["spec"]["template"]
    owner = {"apiVersion": "batch/v1", "kind": "Job", "name": "train", "uid": "1"}
    meta = {"name": f"pod-{next(NUMBERS)}", "ownerReferences": [owner]}
    if managed:
        meta |= {"labels": {keys.POD_SET: "main"}, "annotations": {keys.WORKLOAD: "job-train"}}
        template["spec"]["schedulingGates"] = [{"name": keys.TOPOLOGY_GATE}]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": template["spec"]}


CASES = {
    "Create an ordinary pod": lambda: pod(False),
    "Create a queued job's pod": lambda: pod(True),
    "Create a queued Job": lambda: objects.job(f"job-{next(NUMBERS)}", queue="team"),
}


def milliseconds(sandbox, make):
    before = cpu(sandbox.api_server.pid)
    sandbox.create_all(make() for _ in range(WRITES))
    return (cpu(sandbox.api_server.pid) - before) * 1000 / WRITES


def main():
    policies = admission_policies("nobody")
    taken = {(case, guarded): [] for case in CASES for guarded in (False, True)}
    with Sandbox(controller_manager=False, scheduler=False, kubelet=False) as sandbox:
        for guarded in (False, True) * ROUNDS:
            for each in policies:
                if guarded:
                    sandbox.create(each)
                elif sandbox.find(each["kind"], each["metadata"]["name"]):
                    sandbox.delete(each["kind"], each["metadata"]["name"])
            time.sleep(5)  # The API server reloads its policies once a second.
            for case, make in CASES.items():
                taken[case, guarded].append(milliseconds(sandbox, make))
    for case in CASES:
        bare, guarded = (median(taken[case, each]) for each in (False, True))
        print(f"{case}: {bare:.2f} ms without the policies, {guarded:.2f} ms with them")


if __name__ == "__main__":
    main()

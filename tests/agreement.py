"""The check that, on a cluster at rest, `plan` proposes nothing that `serve` has not done."""

import time
from unittest import mock

from aiohttp import TCPConnector
from barrier import catch_up

import closeknit
from closeknit.apis import kinds
from closeknit.apis.codec import decode

_TIMEOUT = 20
"""Longer than the controller's periodic pass, and than the short timers that tests set."""


def assert_plan_agrees(sandbox, timeout=_TIMEOUT):
    """Does nothing where no replica leads."""
    deadline = time.monotonic() + timeout
    while catch_up(sandbox, needs_leader=False) and (found := disagreements(sandbox)):
        assert time.monotonic() < deadline, "plan and serve disagree:\n" + "\n".join(found)
        time.sleep(0.3)


def disagreements(sandbox):
    # A TLS handshake for each kind would cost several times as much as the plan itself.
    with mock.patch("aiohttp.TCPConnector", lambda **_: TCPConnector(limit=2)):
        entries = closeknit.plan(kubeconfig=sandbox.kubeconfig).workloads
    served = dict(_admissions(sandbox))
    found = []
    for entry in entries:
        job = (entry.kind, entry.ref)
        nodes, planned = served.pop(job, None), [pod.node for pod in entry.pods]
        if entry.state == "admitted" or entry.evicts or entry.swaps:
            found.append(f"{job}: plan would act: {entry.message}")
        elif (entry.state == "running") != (nodes is not None):
            done = "has not admitted it" if nodes is None else "has admitted it"
            found.append(f"{job}: serve {done}, and plan says {entry.state}: {entry.message}")
        elif nodes is not None and nodes != planned:
            found.append(f"{job}: serve has it on {nodes}, and plan on {planned}")
    return found + [f"{job}: serve has admitted it, and plan leaves it out" for job in served]


def assigned_nodes(workload, named=()):
    """Each rank's node, read from Kueue's encoding, unless `named` has its pod set's nodes."""
    nodes = []
    for assignment in workload["status"]["admission"]["podSetAssignments"]:
        if assignment.get("name") in named:
            nodes += named[assignment["name"]]
            continue
        for part in assignment.get("topologyAssignment", {}).get("slices", []):
            (level,), size = part["valuesPerLevel"], part["domainCount"]
            each = level.get("individual") or {"roots": [level["universal"]] * size}
            counts = part["podCounts"].get("individual") or [part["podCounts"]["universal"]] * size
            for root, count in zip(each["roots"], counts, strict=True):
                nodes += [each.get("prefix", "") + root + each.get("suffix", "")] * count
    return nodes


def _admissions(sandbox):
    """Each admitted job's kind and name, with its nodes."""
    for workload in sandbox.list("Workload"):
        meta, status = workload["metadata"], workload.get("status", {})
        true = {each["type"] for each in status.get("conditions", ()) if each["status"] == "True"}
        reserved = status.get("admissionChecks") and "Admitted" not in true
        if "admission" in status and not true & {"Evicted", "Finished"} and not reserved:
            kind, name = _job_of(meta)
            notes = decode(kinds.WORKLOAD, workload).status.closeknit
            named = {each.name: each.nodes for each in notes.pod_sets}
            yield (kind, f"{meta['namespace']}/{name}"), assigned_nodes(workload, named)


def _job_of(meta):
    if group := meta.get("annotations", {}).get("closeknit.dev/gang"):
        return group.split("/", 1)
    owners = meta.get("ownerReferences", ())
    if len(owners) == 1:
        return owners[0]["kind"], owners[0]["name"]
    return "Workload", meta["name"]

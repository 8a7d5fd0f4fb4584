"""Checks what must hold once the faults are mended and nothing changes."""

from collections import Counter

from stagehand import condition

from chaos import fields as f

_NO_REASON = "waits without a reason"
_HOLD, WAIT = "the hold of", "the wait of"


def unsettled(history):
    """Whatever is not yet as it must be."""
    for name, job in history.now["job"].items():
        yield from (f"{check}: {name} {text}" for check, text in _job_problems(history, job))
    for kind in ("Workload", "Pod"):
        for name, obj in history.now[kind].items():
            if f.job_name(obj) not in history.now["job"]:
                yield f"job lost: {kind} {name} has outlived its job"
    usage, workloads = history.usage(), history.now["Workload"].values()
    for name, queue in history.now["ClusterQueue"].items():
        admitted = sum(f.admitting_queue(each) == name for each in workloads)
        status = queue.get("status", {})
        totals = [r["total"] for each in status.get("flavorsUsage", ()) for r in each["resources"]]
        said = (status.get("admittedWorkloads"), totals, f.holds(queue, "Active"))
        if said != (counted := (admitted, [str(usage[name])], True)):
            yield f"state drifted: queue {name} says {said}, and a recount {counted}"


def _job_problems(history, job):
    workloads, pods = history.workloads(f.name_of(job)), history.pods(f.name_of(job))
    if history.is_over(job):
        if not all(f.holds(each, "Finished") for each in workloads):
            yield "job lost", "has ended, and its Workload has not"
        return
    several = job["kind"] in f.REPLICATED and workloads
    told = all(condition(w, "QuotaReserved") and not f.holds(w, "Finished") for w in workloads)
    if not (told and (several or len(workloads) == 1)):
        yield "job lost", "has no Workload that says how it stands"
        return
    gangs = set(map(f.gang_uid, workloads))
    for pod in pods:
        if history.gang_of(pod) not in gangs:
            yield _NO_REASON, f"has the pod {f.name_of(pod)}, which no Workload accounts for"
    problems = [each for w in workloads for each in _gang_problems(history, job, w)]
    yield from problems
    size, found = f.size_of(job) - history.succeeded(job), sum(f.gpus_of(p) > 0 for p in pods)
    if not problems and not f.is_suspended(job) and found != size:
        yield "partly released", f"has {found} of its {size} pods"


def _gang_problems(history, job, workload):
    pods, notes = history.pods_of(workload), f.notes_of(workload)
    if "intent" in notes or workload["status"].get("unhealthyNodes"):
        yield _NO_REASON, "still awaits its victims or a node"
    if "hold" in notes and not _may_hold(history, job, workload):
        yield _NO_REASON, f"keeps others from {notes['hold']}"
    if f.is_admitted(workload):
        running = sorted((f.node_of(pod), f.gpus_of(pod)) for pod in pods if f.is_running(pod))
        booked = sorted(f.bookings_of(workload))
        if running != booked or not f.holds(workload, "PodsReady"):
            yield "partly released", f"runs on {running}, and is admitted on {booked}"
        elif len(pods) != len(running):
            yield _NO_REASON, "runs, and has further pods that do not"
        if f.admitting_queue(workload) != f.queue_of(job):
            yield "state drifted", f"is charged to {f.admitting_queue(workload)}"
    elif any(map(f.is_released, pods)) or (
        job["kind"] in f.SUSPENDABLE and (pods or not f.is_suspended(job))
    ):
        yield "partly released", "is not admitted, and has not stopped"
    elif not _has_a_reason(history, job, workload, pods):
        yield _NO_REASON, f"says {condition(workload, 'QuotaReserved')}"


def _may_hold(history, job, workload):
    policy = history.now["SchedulerPolicy"].get("default", {}).get("spec", {})
    enabled = policy.get("reservation", {}).get("enabled", True)
    return enabled and not f.is_admitted(workload) and not f.is_paused(job)


def _has_a_reason(history, job, workload, pods):
    """Whether it says why it waits, and a recount bears that out."""
    said = condition(workload, "QuotaReserved")
    if not said["message"]:
        return False
    if said["reason"] == "Suspended":
        return f.is_paused(job)
    size = len(pods) if job["kind"] in f.REPLICATED else f.size_of(job) - history.succeeded(job)
    if said["reason"] == "Incomplete":  # A StatefulSet's added replicas wait for its first ones.
        others = [w for w in history.workloads(f.name_of(job)) if w is not workload]
        return job["kind"] == "StatefulSet" and not all(map(f.is_admitted, others))
    if said["reason"] not in ("WaitingForQuota", "TopologyPlacementFailed"):
        return False
    # A hold may keep quota or nodes for another.
    if any("hold" in f.notes_of(w) for w in history.now["Workload"].values() if w is not workload):
        return True
    if said["reason"] == "WaitingForQuota":
        return not _has_quota(history, job, size)
    return not _has_room(history, job, size)


def _has_quota(history, job, size):
    queue = f.queue_of(job)
    usage = history.usage() + Counter({queue: size * int(f.annotation(job, f.GPUS))})
    allowed = usage[queue] <= f.quota_of(history.last["ClusterQueue"][queue])[1]
    return allowed and history.left_in_cohort(queue, usage) >= 0


def _has_room(history, job, size):
    def domain(node):
        return f.label(history.now["Node"][node], f.RACK) if f.annotation(job, f.ONE_RACK) else None

    booked, slots = history.booked(), Counter()
    for name in history.now["Node"]:
        slots[domain(name)] += (history.room(name) - booked[name]) // int(f.annotation(job, f.GPUS))
    # All of a StatefulSet's gangs share the rack that it requires.
    kin = history.workloads(f.name_of(job)) if job["kind"] == "StatefulSet" else ()
    taken = {domain(node) for each in kin for node in f.nodes_in(each)}
    return max(slots[each] for each in taken or slots) >= size


def published(history):
    """All that a controller which starts afresh must leave as it is."""
    found = {}
    for name, workload in history.now["Workload"].items():
        status = workload["status"]
        conditions = [(c["type"], c["status"], c["reason"]) for c in status["conditions"]]
        found[f"Workload {name}"] = (workload["spec"], status.get("admission"), conditions)
        if "hold" in (notes := f.notes_of(workload)):
            found[f"{_HOLD} {name}"] = notes["hold"].get("nodes")
        if not f.is_admitted(workload):
            found[f"Workload {name}"] = (workload["spec"], [each[:2] for each in conditions])
            found[f"{WAIT} Workload {name}"] = conditions
    for name, queue in history.now["ClusterQueue"].items():
        found[f"ClusterQueue {name}"] = queue["status"] | {"conditions": None}
    pods = history.now["Pod"].items()
    return found | {f"Pod {name}": (f.uid_of(pod), f.node_of(pod)) for name, pod in pods}


def differences(live, rebuilt):
    """A new leader looks for a better place for each hold. The old one waited for a job to end.

    So a hold may move. If one does, that changes which holds fit behind it, and why others wait.
    """
    changed = sorted(key for key in {*live, *rebuilt} if live.get(key) != rebuilt.get(key))
    if any(key.startswith(_HOLD) and key in live and key in rebuilt for key in changed):
        changed = [key for key in changed if not key.startswith((_HOLD, WAIT))]
    return [
        f"state drifted: {key} was {live.get(key)}, and after a rebuild is {rebuilt.get(key)}"
        for key in changed
    ]

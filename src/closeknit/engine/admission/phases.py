"""Admission in two phases, for gangs whose flavors have admission checks.

The first phase reserves quota and asks nothing of the nodes, so no node is promised and nobody is
evicted for room while a check may yet refuse. The second finds nodes in the reserved flavors.
"""

from dataclasses import replace

from closeknit.engine.cache.booked import is_booked
from closeknit.engine.cache.state import State
from closeknit.engine.nodes.ledger import View
from closeknit.engine.nodes.occupancy import AdmittedGang
from closeknit.engine.placement.multi_set import gang_fits
from closeknit.engine.placement.node_set import NodeSet
from closeknit.engine.queueing.attempt import SchedulingAttempt
from closeknit.engine.quota.flavor_assigner import FlavorAssignment
from closeknit.model import Misconfigured, Refusal
from closeknit.model.admission_checks import AwaitingChecks, CheckState


def awaited_checks(state: State, held: AdmittedGang) -> AwaitingChecks | None:
    """The checks that a gang with reserved quota has yet to pass, if any."""
    said = {each.name: each for each in held.gang.checks}
    states = (said.get(name, CheckState(name)) for name in _checks_of(state, held))
    awaited = tuple(each for each in states if not each.passed)
    return AwaitingChecks(held.queue, awaited) if awaited else None


def is_provisioned(state: State, key: str) -> bool:
    """Whether an autoscaler brings its nodes, so that it takes and holds none of others'."""
    held = state.reserved.get(key)
    return held is not None and any(map(state.config.provisioning_for, _checks_of(state, held)))


def _checks_of(state: State, held: AdmittedGang) -> list[str]:
    return state.config.checks_for(held.queue, held.admission.quota.flavors, held.gang)


def in_its_phase(state: State, attempt: SchedulingAttempt) -> SchedulingAttempt | Refusal:
    """The attempt, with options that ask only for what the gang needs in its present phase."""
    if held := state.reserved.get(attempt.gang.key):
        attempt.options = _second_phase(attempt, held)
        changed = "Its queue or its flavors have changed since its quota was reserved."
        return awaited_checks(state, held) or (
            attempt if attempt.options else Misconfigured(changed)
        )
    if attempt.queue.checks:
        attempt.options = _first_phase(state, attempt)
    return attempt


def _first_phase(state: State, attempt: SchedulingAttempt) -> list[FlavorAssignment]:
    config, drained = state.config, NodeSet(state.fit_cache, View.UNMANAGED_ONLY)
    options, crowded = [], []
    for flavors in attempt.options:
        checks = config.checks_for(attempt.queue.name, flavors.names, attempt.gang)
        if checks and is_booked(flavors) and _is_overdrawn(attempt):
            continue  # Until it has nodes a gang is charged in full, so they go one at a time.
        # Elsewhere a check may bring nodes, or the tolerations that open them.
        settled = any(part.topology for part in flavors.pod_sets)
        settled = settled and not any(map(config.provisioning_for, checks))
        if not checks or (settled and not gang_fits(drained, flavors.requests)):
            options.append(flavors)  # If it could never be placed, it is refused as any other.
        elif settled and not gang_fits(attempt.node_set, flavors.requests):
            crowded.append(replace(flavors, requests=()))
        else:
            options.append(replace(flavors, requests=()))
    return options + crowded


def _second_phase(attempt: SchedulingAttempt, held: AdmittedGang) -> list[FlavorAssignment]:
    reserved = {each.pod_set: {*each.flavors.values()} for each in held.admission.quota.pod_sets}
    # It needs no more quota. The items stay named, since it may reclaim from their borrowers.
    usage = {item: 0 for item in held.usage if attempt.account.available(item) >= 0}
    options = [
        replace(flavors, usage=usage)
        for flavors in attempt.options
        if attempt.queue.name == held.queue
        and all(reserved.get(p.request.name) == {*p.flavors.values()} for p in flavors.pod_sets)
        and all(amount <= held.usage.get(item, 0) for item, amount in flavors.usage.items())
    ]
    booked = [each for each in options if is_booked(each)][:1]
    if booked and len(usage) < len(held.usage):
        return booked  # Only the booking gave it quota.
    return booked + [each for each in options if not is_booked(each)][:1]


def _is_overdrawn(attempt: SchedulingAttempt) -> bool:
    return any(attempt.account.available(item) < 0 for item in attempt.account.quotas)

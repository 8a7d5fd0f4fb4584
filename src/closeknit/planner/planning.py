"""Lets the engine decide once, and reports what it decided."""

from collections.abc import Iterator
from typing import Any

from msgspec.structs import asdict, replace

from closeknit.apis import keys
from closeknit.apis.scalars import to_time
from closeknit.convert.state.workload_status import write_explanation
from closeknit.convert.workloads.spec_reader import Invalid
from closeknit.engine.nodes.work import SECOND
from closeknit.model import Admission, Admit, Evict, Explanation, Hold, Incomplete, Swap
from closeknit.model.decisions import Resize
from closeknit.model.sizes import in_part, missing_pods
from closeknit.model.text import listing, plural
from closeknit.planner.bookings import booking_entry
from closeknit.planner.cluster_source import ClusterSource
from closeknit.planner.past import with_last_eviction, with_waiting_ranks
from closeknit.planner.placement_summary import layout, whereabouts
from closeknit.planner.report import Answer, Entry, Held, Moved, Plan, Victim

_FOR_REASONS = 1.5 * SECOND
_FOR_STARTS = 4 * SECOND
"""A plan's budgets of work. They go to the front of the line, and `why` has more for one job."""


class Planning:
    """One run of the engine on a cluster, reported as a plan or as one job's answer.

    Use it only once: to say whether victims could start again, it plays their evictions through.
    """

    def __init__(self, cluster: ClusterSource) -> None:
        self._cluster, self._engine, self._now = cluster, cluster.engine, cluster.now
        self.gangs = {gang.key: gang for gang in cluster.engine.gangs()}
        self._holding = {key for key in self.gangs if self._engine.admission(key)}
        self._running = self._holding - {gang.key for gang in self._engine.reserved()}
        self._admitted: dict[str, Admit] = {}
        self._swaps: dict[str, Swap] = {}
        self._resizes: list[Resize] = []
        self._evicted: dict[str, Evict] = {}
        self._displaced_by: dict[str, str] = {}
        self._decide()
        self._notices = self._engine.notices(self._now)
        self._bookings = tuple(map(booking_entry, self._engine.bookings()))

    def plan(self) -> Plan:
        engine, now = self._engine, self._now
        in_line = (*engine.reserved(), *engine.waiting(), *engine.growing())
        keys = [gang.key for gang in in_line if gang.key not in self._evicted]
        found = engine.explain_all(keys, now, _FOR_REASONS, first_remedy=True)
        for key, start in engine.forecast(keys, now, _FOR_STARTS).items():
            found[key] = found[key].with_start(start)
        entries = {key: self._entry(key, found.get(key)) for key in self.gangs}
        warnings = (*self._cluster.warnings(), *self._unpriced())
        prospects = self._prospects()
        told = (self._with_evictions(key, entry, prospects) for key, entry in entries.items())
        workloads = tuple(sorted(told, key=lambda e: (e.namespace, e.name, e.kind)))
        return Plan(workloads, warnings, self._bookings)

    def why(self, key: str) -> Answer:
        waits = key in self._engine.waiting_keys() and key not in self._evicted
        found = self._engine.explain(key, self._now) if waits else None
        entry = self._entry(key, found)
        answer = Answer(**asdict(entry), warnings=tuple(self._cluster.warnings_of(key)))
        if found and entry.state != "invalid":
            written = write_explanation(found)
            answer = replace(
                answer,
                blockers=written.blockers,
                remedies=written.remedies,
                position=written.position,
            )
        return replace(answer, **asdict(self._with_evictions(key, entry, self._prospects())))

    def change_to(self, key: str) -> Evict | Swap | None:
        """The eviction or the swap that was decided for a running gang, if any."""
        return self._evicted.get(key) or self._swaps.get(key)

    def _decide(self) -> None:
        """A job that is admitted and displaced within the plan never ran, and just waits again."""
        for _ in range(len(self.gangs) + 1):
            decisions = self._engine.decide(self._now)
            if not decisions:
                return
            for decision in decisions:
                if isinstance(decision, Evict):
                    self._note_eviction(decision, None)
                elif isinstance(decision, Admit | Swap | Resize):
                    self._note_placement(decision)
                    for victim in decision.victims:
                        self._note_eviction(victim, decision.gang.key)
            for key in self._admitted.keys() - self._holding:
                if self._engine.admission(key) is None:
                    self._engine.put_gang(replace(self._admitted.pop(key).gang, checks=()))
            self._queue_followers()

    def _queue_followers(self) -> None:
        """Play the release that the pods beyond a group's size wait for."""
        started = (each.gang for each in self._admitted.values() if not each.admission.reserved)
        leaders = [gang for gang in started if gang.followers]
        begun = {gang.pod_labels[keys.GANG] for gang in leaders}
        for gang in self._engine.waiting() if begun else ():
            if gang.follows in begun and isinstance(gang.blocked, Incomplete):
                self._engine.put_gang(replace(gang, blocked=None))

    def _note_placement(self, decision: Admit | Swap | Resize) -> None:
        key = decision.gang.key
        if isinstance(decision, Resize):
            self._resizes.append(decision)
            return
        if isinstance(decision, Admit):
            for_quota = self._admitted[key].victims if key in self._admitted else ()
            self._admitted[key] = replace(decision, victims=for_quota + decision.victims)
            return
        if earlier := self._swaps.get(key):
            decision = replace(
                decision,
                moves=earlier.moves + decision.moves,
                victims=earlier.victims + decision.victims,
                message=f"{earlier.message} {decision.message}",
            )
        self._swaps[key] = decision

    def _with_repairs(self, key: str, entry: Entry, admission: Admission) -> Entry:
        swap, stall = self._swaps.get(key), self._engine.stall(key)
        unplaced = admission.quota.pods - admission.unplaced - len(admission.nodes)
        entry = with_waiting_ranks(entry, stall.nodes if stall else (), max(0, unplaced))
        told = (entry.message, *(each.message for each in (swap, stall) if each))
        return replace(
            entry,
            message=" ".join(filter(None, told)),
            swaps=tuple(Moved(**asdict(move)) for move in swap.moves) if swap else (),
        )

    def _with_notices(self, key: str, entry: Entry) -> Entry:
        notices = tuple(each.message for each in self._notices.get(key, ()))
        booking, message = self._engine.booking_of(key), " ".join((entry.message, *notices))
        return replace(entry, message=message, booking=booking or None, notices=notices)

    def _with_size(
        self, key: str, entry: Entry, admission: Admission, found: Explanation | None
    ) -> Entry:
        gang, resizes = self.gangs[key], self._resizes
        shrinks = tuple(sorted({each.gang.ref for each in resizes if each.shrunk_for == key}))
        changes = [each.message for each in resizes if each.gang.key == key]
        part = in_part(gang, admission)
        resized = bool(changes or (part and entry.state == "admitted"))
        told = [entry.message + part, *changes]
        told += [f"It shrinks {listing(shrinks)}."] if shrinks else []
        if found:
            count = missing_pods(gang, admission)
            entry = replace(entry, reason=found.refusal.reason, waiting_pods=sum(count.values()))
            told.append(found.message)
        return replace(entry, message=" ".join(told), shrinks=shrinks, resized=resized)

    def _note_eviction(self, eviction: Evict, preemptor: str | None) -> None:
        key = eviction.gang.key
        if key in self._holding:
            self._evicted[key] = eviction
            if preemptor:
                self._displaced_by[key] = preemptor

    def _unpriced(self) -> Iterator[str]:
        ran = self._running.intersection(self._evicted)
        unknown = [key for key in ran if not self._cluster.knows_start(key)]
        if unknown:
            jobs = listing(sorted(self.gangs[key].ref for key in unknown))
            yield f"{jobs}: the input gives no start time, so the work lost is counted from now"

    def _entry(self, key: str, found: Explanation | None) -> Entry:
        """`found` says why the gang waits, if it does."""
        entry, status = self._outcome(key, found), self._cluster.status_of(key)
        return with_last_eviction(entry, status) if status and key not in self._evicted else entry

    def _outcome(self, key: str, found: Explanation | None) -> Entry:
        gang = self.gangs[key]
        entry = Entry(
            gang.namespace,
            gang.name,
            gang.kind,
            "pending",
            queue=gang.queue,
            priority=gang.priority,
            gpus=gang.gpus,
        )
        admission = self._engine.admission(key)
        if admission and admission.reserved:
            entry = replace(
                entry, flavors=tuple(sorted(admission.quota.flavors)), quota_reserved=True
            )
        elif admission:
            fields = layout(admission, self._engine)
            if key in self._running:
                entry = replace(entry, **fields, state="running", message=_on("It runs", fields))
                entry = self._with_repairs(key, entry, admission)
            else:
                entry = replace(entry, **fields, state="admitted", message=_on("It starts", fields))
            return self._with_notices(key, self._with_size(key, entry, admission, found))
        if isinstance(gang.blocked, Invalid):
            cause = gang.blocked
            return replace(entry, state="invalid", reason=cause.reason, message=cause.message())
        if key in self._evicted:
            return entry
        assert found is not None
        written = write_explanation(found)
        return replace(
            entry,
            reason=found.refusal.reason,
            message=found.message,
            never_fits=found.refusal.never,
            hold=_held(self._engine.hold(key)),
            expected_start=written.expected_start,
            estimated_start=written.estimated_start,
            cut_short=written.cut_short,
        )

    def _prospects(self) -> dict[str, tuple[bool, str]]:
        """For each victim: whether it would start again once its pods had gone, in words too."""
        engine = self._engine
        for key, eviction in self._evicted.items():
            self._cluster.stop_pods(key)
            if eviction.gang.recreated:
                engine.put_gang(eviction.gang)
            else:
                engine.remove_gang(key)
        displacing = set()
        if self._evicted:
            for admit in self._admitted.values():
                for pod in admit.verification_pods:
                    self._cluster.stop_pod(pod)
            decisions = engine.decide(self._now)
            displacing = {d.gang.key for d in decisions if isinstance(d, Admit) and d.victims}
        prospects = {}
        for key in self._evicted:
            if not self.gangs[key].recreated:
                prospects[key] = (
                    False,
                    "Its pods are deleted, and no controller will create them again.",
                )
            elif (admission := engine.admission(key)) and not admission.reserved:
                text = _on(
                    "Once its pods have stopped, it can start again", layout(admission, engine)
                )
                more = " To do so it evicts others in turn." if key in displacing else ""
                prospects[key] = (True, text + more)
            else:
                refusal = engine.refusal(key, self._now).message()
                prospects[key] = (False, f"It cannot start again at once. {refusal}")
        return prospects

    def _with_evictions(
        self, key: str, entry: Entry, prospects: dict[str, tuple[bool, str]]
    ) -> Entry:
        if eviction := self._evicted.get(key):
            preemptor = self._displaced_by.get(key)
            cause = eviction.message
            if preemptor and self.gangs[preemptor].ref not in cause:
                cause = f"It is evicted for {self.gangs[preemptor].ref}. {cause}"
            loss = f"It loses {_hours(eviction):g} GPU-hours of work."
            return replace(
                entry,
                reason="Preempted" if preemptor else eviction.cause.value,
                message=f"{cause} {loss} {prospects[key][1]}",
            )
        admit = self._admitted.get(key) or self._swaps.get(key)
        evicted = [v for each in self._resizes if each.gang.key == key for v in each.victims]
        if admit is None and not evicted:
            return entry
        evicted += admit.victims if admit else ()
        victims = tuple(sorted(self._victims(evicted, prospects), key=lambda victim: victim.job))
        pods = sorted(admit.verification_pods) if isinstance(admit, Admit) else []
        message = entry.message
        if victims:
            lost = round(sum(victim.lost_gpu_hours for victim in victims), 2)
            jobs = listing([victim.job for victim in victims])
            message += f" It evicts {jobs}, at a cost of {lost:g} GPU-hours."
        if pods:
            message += f" It evicts {plural(len(pods), 'verification pod')}."
        evicts = (*(victim.job for victim in victims), *pods)
        return replace(entry, victims=victims, evicts=evicts, message=message)

    def _victims(
        self, evicted: list[Evict], prospects: dict[str, tuple[bool, str]]
    ) -> Iterator[Victim]:
        for each in evicted:
            gang = each.gang
            if gang.key in self._evicted:
                restarts = prospects[gang.key][0]
                yield Victim(gang.ref, each.cause, gang.gpus, gang.priority, _hours(each), restarts)


def _on(opening: str, fields: dict[str, Any]) -> str:
    speed = fields["bandwidth"]
    return f"{opening} on {whereabouts(fields)}." + (f" {speed.message}" if speed else "")


def _hours(eviction: Evict) -> float:
    return round(eviction.lost_gpu_seconds / 3600, 2)


def _held(hold: Hold | None) -> Held | None:
    if hold is None:
        return None
    start = hold.expected_start
    return Held(hold.nodes, hold.domains, None if start is None else to_time(start))

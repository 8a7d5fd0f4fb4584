"""The counters and histograms: Kueue's under Kueue's names and labels, and closeknit's own."""

import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)

from closeknit.controller.state.gpu_time import GpuTime
from closeknit.model import Cause
from closeknit.model.bandwidth import Bandwidth

ROLE = "leader"
"""Kueue's `replica_role`. A standby reports none of these metrics."""

_QUEUE = "cluster_queue"
_WAITS = (1.0, *(2.5 * 2**step for step in range(15)))
"""Kueue's buckets."""
_DECISIONS = (0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)
_DELAYS = (0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 320, 640, 1280)
_SPANS = tuple(2**step for step in range(11))
_PENALTIES = (0, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 0.9)


class Subject(NamedTuple):
    """The metric labels that say whose gang an event is about."""

    cluster_queue: str
    namespace: str
    local_queue: str
    priority_class: str


class _Twins:
    """One of Kueue's metrics for a ClusterQueue, and its counterpart for a LocalQueue."""

    def __init__(self, registry: CollectorRegistry, name: str, text: str, *more: str) -> None:
        def make(prefix: str, *owner: str) -> Counter | Histogram:
            labels = (*owner, *more, "priority_class", "replica_role")
            if name.endswith("_seconds"):
                return Histogram(prefix + name, text, labels, registry=registry, buckets=_WAITS)
            return Counter(prefix + name, text, labels, registry=registry)

        self._twins = make("kueue_", _QUEUE), make("kueue_local_queue_", "name", "namespace")

    def add(self, subject: Subject, amount: float = 1, *more: str) -> None:
        owners = (subject.cluster_queue,), (subject.local_queue, subject.namespace)
        for metric, owner in zip(self._twins, owners, strict=True):
            series = metric.labels(*owner, *more, subject.priority_class, ROLE)
            (series.inc if isinstance(series, Counter) else series.observe)(amount)


class Metrics:
    """The Prometheus counters and histograms of one term as leader."""

    def __init__(self) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        pid = os.getpid()  # They are read in a copy of this process.
        ProcessCollector(pid=lambda: pid, registry=self.registry)
        self.gpu_time = GpuTime()
        self.registry.register(self.gpu_time)
        self._define_kueues()
        self._define_ours()

    def _define_kueues(self) -> None:
        def twins(name: str, text: str, *more: str) -> _Twins:
            return _Twins(self.registry, name, text, *more)

        self._reserved = twins("quota_reserved_workloads_total", "Workloads given quota.")
        self._quota_wait = twins(
            "quota_reserved_wait_time_seconds", "From creation or requeueing to having quota."
        )
        self._admitted = twins("admitted_workloads_total", "Workloads admitted.")
        self._wait = twins(
            "admission_wait_time_seconds", "From creation or requeueing to admission."
        )
        self._ready = twins("ready_wait_time_seconds", "From creation or requeueing to running.")
        self._until_ready = twins(
            "admitted_until_ready_wait_time_seconds", "From admission until every pod runs."
        )
        self._finished = twins("finished_workloads_total", "Workloads finished.")
        self._evicted = twins("evicted_workloads_total", "Evictions.", "reason", "underlying_cause")
        self._preempted = self._counter(
            "kueue_preempted_workloads_total",
            "Preemptions.",
            ("preempting_cluster_queue", "reason", "replica_role"),
        )
        result = ("result", "replica_role")
        self._attempts = self._counter(
            "kueue_admission_attempts_total", "Rounds in which a workload waited.", result
        )
        self._attempt_time = self._histogram(
            "kueue_admission_attempt_duration_seconds", "Time of such a round.", result, _DECISIONS
        )

    def _define_ours(self) -> None:
        counter, histogram, queue = self._counter, self._histogram, (_QUEUE,)
        self._decision_time = histogram(
            "closeknit_decision_duration_seconds", "Time of a round of decisions.", (), _DECISIONS
        )
        self._blocked = histogram(
            "closeknit_loop_blocked_seconds",
            "How late the scheduler's event loop has answered a timer.",
            (),
            (*_DECISIONS, 30, 60),
        )
        self._span = histogram(
            "closeknit_placement_span_domains",
            "Domains of a level that an admitted gang touches.",
            (_QUEUE, "level"),
            _SPANS,
        )
        self._penalty = histogram(
            "closeknit_bandwidth_penalty_ratio",
            "An admitted gang's estimated all-reduce, as a shortfall from its best shape's.",
            queue,
            _PENALTIES,
        )
        self._delay = histogram(
            "closeknit_gang_start_delay_seconds", "From admission to running whole.", queue, _DELAYS
        )
        self._timeouts = counter(
            "closeknit_gang_timeouts_total", "Gangs rolled back as too slow.", (_QUEUE, "stage")
        )
        self._holds = counter("closeknit_holds_total", "Holds begun for waiting gangs.", queue)
        self._swaps = counter("closeknit_swaps_total", "Hot swaps of failed ranks.", queue)
        self._lost = counter(
            "closeknit_lost_gpu_seconds_total",
            "Work since the last checkpoint that evictions lost.",
            (_QUEUE, "reason"),
        )

    def _counter(self, name: str, text: str, labels: Sequence[str]) -> Counter:
        return Counter(name, text, labels, registry=self.registry)

    def _histogram(
        self, name: str, text: str, labels: Sequence[str], buckets: Sequence[float]
    ) -> Histogram:
        return Histogram(name, text, labels, registry=self.registry, buckets=buckets)

    def start_at_zero(self, queues: Iterable[str]) -> None:
        """Prometheus sees no increase in a series whose first sample is already 1."""
        for queue in queues:
            self.gpu_time.start_at_zero(queue)
            self._holds.labels(queue)
            self._swaps.labels(queue)
            for stage in ("release", "start"):
                self._timeouts.labels(queue, stage)
            for cause in Cause:
                self._lost.labels(queue, cause)

    def decided(self, seconds: float, *, admitted: bool, waiting: bool) -> None:
        self._decision_time.observe(seconds)
        if admitted or waiting:
            result = "success" if admitted else "inadmissible"
            self._attempts.labels(result, ROLE).inc()
            self._attempt_time.labels(result, ROLE).observe(seconds)

    def loop_blocked(self, seconds: float) -> None:
        self._blocked.observe(seconds)

    def reserved(self, subject: Subject, waited: float) -> None:
        self._reserved.add(subject)
        self._quota_wait.add(subject, waited)

    def admitted(self, subject: Subject, waited: float, bandwidth: Bandwidth) -> None:
        self._admitted.add(subject)
        self._wait.add(subject, waited)
        for level, domains in bandwidth.span:
            if domains:  # A gang on a quota-only flavor has none.
                self._span.labels(subject.cluster_queue, level).observe(domains)
        if bandwidth.estimate:
            self._penalty.labels(subject.cluster_queue).observe(bandwidth.estimate.penalty)

    def started(self, subject: Subject, waited: float, delay: float) -> None:
        self._ready.add(subject, waited)
        self._until_ready.add(subject, delay)
        self._delay.labels(subject.cluster_queue).observe(delay)

    def evicted(self, subject: Subject, reason: str, cause: str, lost: float) -> None:
        self._evicted.add(subject, 1, reason, "")
        if lost > 0:
            self._lost.labels(subject.cluster_queue, cause).inc(lost)

    def preempted(self, by_queue: str, cause: Cause) -> None:
        self._preempted.labels(by_queue, cause, ROLE).inc()

    def finished(self, subject: Subject) -> None:
        self._finished.add(subject)

    def timed_out(self, subject: Subject, stage: str) -> None:
        self._timeouts.labels(subject.cluster_queue, stage).inc()

    def held(self, subject: Subject) -> None:
        self._holds.labels(subject.cluster_queue).inc()

    def swapped(self, subject: Subject) -> None:
        self._swaps.labels(subject.cluster_queue).inc()

"""Run times reach the queue's status, and starts reach the Workloads, with no control plane."""

import asyncio
import json
import time

from offline import Offline

from closeknit.apis import kinds
from closeknit.controller.reconcilers import pending_reasons
from closeknit.controller.reconcilers.pending_reasons import PendingReasonPublisher
from closeknit.controller.reconcilers.queue_status import QueueStatuses


class Patches(list):
    async def patch(self, path, body):
        self.append(body)


def statuses_of(cluster, client, status):
    statuses = QueueStatuses(client, cluster.transitions.sync)
    body = json.dumps({"metadata": {"generation": 1}, "status": status}).encode()
    statuses.put(kinds.CLUSTER_QUEUE, "", "q", body)
    return statuses


def with_finished_jobs(count, seconds):
    cluster = Offline()
    for number in range(count):
        record = cluster.run(f"past-{number}", 2)
        cluster.transitions.finish(record, "Succeeded", cluster.now + seconds)
        cluster.index.delete_pod(f"default/past-{number}-0")
        cluster.index.delete_pod(f"default/past-{number}-1")
    return cluster


def test_the_run_times_of_finished_jobs_outlast_a_restart():
    before, after, patches = with_finished_jobs(5, 600), Offline(), Patches()
    asyncio.run(statuses_of(before, patches, {})._write((kinds.CLUSTER_QUEUE, "", "q")))
    [patch] = patches
    statuses_of(after, None, patch["status"])
    assert after.engine.run_times("q") == before.engine.run_times("q")
    assert after.engine.run_times("q").sizes == {4: {36: 5}}


def test_every_waiting_job_is_told_a_range_and_a_slight_shift_is_not_written(monkeypatch):
    cluster = with_finished_jobs(5, 36_000)
    cluster.run("running", 2)
    records = [cluster.submit(name, 2) for name in ("second", "third")]
    cluster.decide()
    cluster.transitions.undecided.clear()
    publisher = PendingReasonPublisher(cluster.transitions, lambda: False)

    def published(later):
        publisher._forecast_due = 0
        monkeypatch.setattr(time, "time", lambda: cluster.now + later)
        asyncio.run(publisher._publish(cluster.now + later))
        return [record.status.closeknit.explanation for record in records]

    second, third = first = published(0)
    assert second.estimated_start.likely < third.estimated_start.likely
    assert "it is estimated to start between" in records[1].condition("QuotaReserved").message
    assert published(120) == first
    assert published(100_000)[0].estimated_start.likely > second.estimated_start.likely


def test_every_job_gets_a_first_answer_and_a_long_lines_answers_are_replaced_in_turn(monkeypatch):
    monkeypatch.setattr(pending_reasons, "_REWRITES", 0.01)
    monkeypatch.setattr(pending_reasons, "_MAX_REWRITES", 2.5)
    cluster = Offline()
    running = cluster.run("running", 2)
    records = [cluster.submit(f"waits-{number}", 2) for number in range(5)]
    publisher = PendingReasonPublisher(cluster.transitions, lambda: False)

    def rewritten(later):
        cluster.decide()
        cluster.transitions.undecided.clear()
        monkeypatch.setattr(time, "time", lambda: cluster.now + later)
        asyncio.run(publisher._publish(cluster.now + later))
        return sum(record.explained_at == cluster.now + later for record in records)

    assert rewritten(0) == 5
    cluster.transitions.finish(running, "Succeeded", cluster.now)
    cluster.index.delete_pod("default/running-0")
    cluster.index.delete_pod("default/running-1")
    assert [rewritten(later) for later in (10, 20, 300, 600)] == [2, 0, 2, 0]

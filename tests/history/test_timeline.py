"""The waits and runs that follow from a Workload's versions, with no database."""

from hypothesis import given, settings
from hypothesis import strategies as st
from past import START, admitted, condition, evicted, eviction, finished, seen, stamp, workload

from closeknit.history.timeline import after_deletion, after_sighting

TRAIN = workload("train")


def history(*changes):
    job = None
    for change in changes:
        job = after_sighting(job, change.sighting, change.moment)
        job = after_deletion(job, change.moment) if change.deleted else job
    return job


def spans(job):
    """Each record's times in hours, its GPUs and its ending."""

    def hours(run):
        times = run.queued_at, run.started_at, run.ended_at
        return (each and (each - START) / 3600 for each in times)

    return [(*hours(run), run.gpus, run.ending) for run in job.runs]


def lost(job):
    return [run.lost_gpu_seconds / 3600 for run in job.runs]


def test_an_eviction_is_the_same_whether_or_not_the_wait_after_it_was_seen():
    again = finished(TRAIN, 5, 9, own=eviction(3, 4), nodes=("n3", "n4"))
    first = [seen(TRAIN), seen(admitted(TRAIN, 1), 1)]
    job = history(*first, seen(evicted(TRAIN, 3, 4), 3), seen(again, 9))
    assert spans(job) == [(0, 1, 3, 8, "InClusterQueue"), (3, 5, 9, 8, "Succeeded")]
    assert lost(job) == [4, 0]
    assert [run.shares[0].nodes for run in job.runs] == [("n1", "n2"), ("n3", "n4")]
    assert history(*first, seen(again, 2, in_gap=True)) == job


def test_kueues_eviction_ends_a_run_before_its_admission_goes_and_loses_all_of_it():
    causes = condition("Evicted", 3, "Preempted"), condition("Preempted", 3, "InCohortReclamation")
    stopped = TRAIN | {"status": {"conditions": causes}}
    job = history(
        seen(admitted(TRAIN, 1), 1), seen(admitted(TRAIN, 1, *causes), 3), seen(stopped, 4)
    )
    assert spans(job) == [(0, 1, 3, 8, "InCohortReclamation"), (3, None, None, 8, "")]
    assert (lost(job), job.runs[0].loss_assumed) == ([16, 0], True)


def test_a_job_that_was_deleted_under_kueue_is_called_deleted():
    job = history(seen(admitted(TRAIN, 1, condition("Finished", 2, "OwnerNotFound")), 2))
    assert (job.outcome, spans(job)) == ("Deleted", [(0, 1, 2, 8, "Deleted")])


def test_a_change_of_size_splits_a_run_and_lost_work_reaches_back_over_it():
    smaller = admitted(TRAIN, 1, nodes=("n1",))
    job = history(seen(admitted(TRAIN, 1), 1), seen(smaller, 3), seen(evicted(TRAIN, 4, 12), 4))
    assert spans(job)[:2] == [(0, 1, 3, 8, "Changed"), (3, 3, 4, 4, "InClusterQueue")]
    assert (lost(job), job.swaps) == ([8, 4, 0], ())


def test_pods_that_are_done_stop_counting_but_not_for_the_time_before():
    def with_done(manifest, count):
        done = {"reclaimablePods": [{"name": "main", "count": count}]}
        return manifest | {"status": manifest["status"] | done}

    half, end = with_done(admitted(TRAIN, 1), 1), with_done(finished(TRAIN, 1, 4), 2)
    job = history(seen(admitted(TRAIN, 1), 1), seen(half, 2), seen(end, 4))
    assert spans(job) == [(0, 1, 2, 8, "Changed"), (2, 2, 4, 4, "Succeeded")]
    all_done = with_done(admitted(TRAIN, 1), 2)
    job = history(seen(admitted(TRAIN, 1), 1), seen(half, 2), seen(all_done, 3), seen(end, 4))
    assert sum(run.gpus * run.run_seconds for run in job.runs) == (8 + 4 * 2) * 3600
    assert spans(history(seen(end, in_gap=True))) == [(0, 1, 4, 8, "Succeeded")]


def test_a_swap_is_kept_once_whoever_made_it():
    note = {"swaps": [{"at": stamp(2), "message": "Rank 1 moved to n9."}]}
    ours, theirs = (admitted(TRAIN, 1, nodes=("n1", "n9"), own=own) for own in (note, None))
    for swapped, message in ((ours, "Rank 1 moved to n9."), (theirs, "Moved from n2 to n9.")):
        job = history(seen(admitted(TRAIN, 1), 1), seen(swapped, 2), seen(swapped, 3))
        assert [(each.at - START, each.message) for each in job.swaps] == [(7200, message)]
        assert spans(job) == [(0, 1, None, 8, "")]


def test_time_out_of_line_is_not_waiting():
    paused = evicted(
        TRAIN, 2, 0, condition("Requeued", 2, "JobSuspended", "False"), cause="JobSuspended"
    )
    back = admitted(TRAIN, 8, condition("Requeued", 7), own=eviction(2, 0, "JobSuspended"))
    job = history(seen(admitted(TRAIN, 1), 1), seen(paused, 2), seen(back, 8))
    assert spans(job) == [(0, 1, 2, 8, "JobSuspended"), (7, 8, None, 8, "")]
    off = workload("train", active=False)
    job = history(seen(TRAIN), seen(off, 1), seen(TRAIN, 5))
    assert spans(job) == [(0, None, 1, 8, "Suspended"), (5, None, None, 8, "")]
    job = history(seen(off), seen(TRAIN, 5))
    assert [span for span in spans(job) if span[0] != span[2]] == [(5, None, None, 8, "")]


def test_what_ended_in_a_gap_counts_until_it_was_last_seen_and_says_so():
    running = seen(admitted(TRAIN, 1), 1)
    gone = history(running, seen(admitted(TRAIN, 1), 2, in_gap=True, deleted=True))
    assert (spans(gone), gone.runs[0].end_unseen) == ([(0, 1, 2, 8, "Deleted")], True)
    # Kueue keeps no time of an eviction once the job runs again.
    again = history(running, seen(admitted(TRAIN, 6), 2, in_gap=True))
    assert spans(again) == [(0, 1, 2, 8, "Requeued"), (6, 6, None, 8, "")]
    assert again.runs[0].end_unseen
    # Its time before the eviction was partly a run, so it cannot count as a wait.
    late = history(seen(evicted(TRAIN, 3, 4), -5, in_gap=True))
    assert spans(late) == [(0, None, 0, 8, "InClusterQueue"), (3, None, None, 8, "")]


@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 2), st.booleans()), min_size=1, max_size=12))
def test_records_never_overlap_and_a_missed_version_never_adds_to_a_jobs_usage(steps):
    """The job is admitted and evicted in turn. Each version is seen twice, or not at all."""
    now, own, changes, used = 0, None, [], 0
    for number, (hours, is_seen) in enumerate(steps):
        now, running = now + hours + 1, number % 2 == 0
        used += 0 if running else 8 * (hours + 1)
        own = own if running else eviction(now, 1)
        version = admitted(TRAIN, now, own=own) if running else evicted(TRAIN, now, 1)
        missed = bool(number) and not steps[number - 1][1]
        last = (changes[-1].sighting.admitted or changes[-1].sighting.evicted) if changes else None
        when = ((last.at - START) / 3600 if last else 0) if missed else now
        changes += [seen(version, when, in_gap=missed)] * 2 if is_seen else []
    if job := history(*changes):
        times = [t for span in spans(job) for t in span[:3] if t is not None]
        assert times == sorted(times)
        assert all(run.ended_at for run in job.runs[:-1])
        counted = sum(run.gpus * run.run_seconds for run in job.runs) / 3600
        shown = "".join("s" if is_seen else "-" for _, is_seen in steps)
        assert counted == used or "-" in shown
        # A Workload shows only its last eviction, so two in one gap would look like one.
        assert counted <= used or "--" in shown

"""The counter of GPU-seconds used."""

from closeknit.controller.state.gpu_time import GpuTime
from closeknit.model import Admission, FrozenMap, PodSetQuota
from closeknit.model.gangs import QuotaReservation


def holding(queue, pods, reserved=False):
    quota = PodSetQuota("main", pods, FrozenMap({"nvidia.com/gpu": 4, "cpu": 9}), FrozenMap())
    return Admission(QuotaReservation(queue, (quota,), 0.0), reserved=reserved)


def test_it_grows_while_gangs_are_admitted_and_never_falls():
    now = [100.0]
    counter = GpuTime(lambda: now[0])

    def after(seconds):
        now[0] += seconds
        (family,) = counter.collect()
        return {each.labels["cluster_queue"]: each.value for each in family.samples}

    counter.start_at_zero("idle")
    counter.change(None, holding("team", 2, reserved=True))
    assert after(5) == {"idle": 0}
    counter.change(holding("team", 2, reserved=True), holding("team", 2))
    assert after(10)["team"] == 80
    counter.change(holding("team", 2), holding("team", 1))
    assert after(10)["team"] == 120
    counter.change(holding("team", 1), None)
    assert after(10) == {"idle": 0, "team": 120}

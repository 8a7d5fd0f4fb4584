"""Models of other schedulers, to compare the engine with."""

from closeknit.model import Preempt, Preemption, Strategy
from closeknit.simulator.baselines.model import Baseline, Setup

__all__ = ["SETUPS", "Baseline", "Setup"]

SETUPS = {
    "kueue": Setup("a model of Kueue's policies, on the queues as they are written"),
    "kueue-strict": Setup(
        "a model of Kueue's policies, on one StrictFIFO queue",
        one_queue=(Strategy.STRICT, Preemption()),
    ),
    "kueue-preempt": Setup(
        "a model of Kueue's policies, on one queue with LowerPriority preemption",
        one_queue=(Strategy.BEST_EFFORT, Preemption(within_queue=Preempt.LOWER_PRIORITY)),
    ),
    "blind": Setup(
        "gang scheduling that fills nodes and ignores topology, on the queues as they are written",
        blind=True,
    ),
    "blind-preempt": Setup(
        "gang scheduling that ignores topology, on one queue with LowerPriority preemption",
        one_queue=(Strategy.BEST_EFFORT, Preemption(within_queue=Preempt.LOWER_PRIORITY)),
        blind=True,
    ),
}

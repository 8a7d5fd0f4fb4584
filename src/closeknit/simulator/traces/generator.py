"""A made-up trace: many small `lab` jobs, and a few large `prod` jobs of a higher priority."""

import math
from itertools import accumulate
from random import Random
from typing import Annotated

from msgspec import Meta, Struct

from closeknit.simulator.jobs import Job
from closeknit.simulator.options import parse_options
from closeknit.simulator.traces.drafting import Drafter

NAME = "generate"

_EXAMPLE = f"{NAME}:jobs=3000,load=0.85,seed=1,comm_fraction=0"
_LAB_SIZES = {1: 50, 2: 12, 4: 14, 8: 16, 16: 5, 32: 3}
"""GPUs, and how many jobs in a hundred have them."""
_PROD_SHARE = 0.015
_PROD_PRIORITY = 100
_MEDIAN_DURATION = 2 * 3600
_SPREAD = 1.2
_MAX_DURATION = 3 * 86400


class _Recipe(Struct, forbid_unknown_fields=True):
    jobs: Annotated[int, Meta(ge=1, le=2_000_000)] = 3000
    load: Annotated[float, Meta(ge=0.01, le=100)] = 0.85
    seed: int = 1
    comm_fraction: Annotated[float, Meta(ge=0, le=1)] = 0.0


def generate(options: str, drafter: Drafter) -> list[Job]:
    """`options` are such as `jobs=500,load=0.9,seed=7`."""
    recipe, capacity = parse_options(options, _Recipe, _EXAMPLE), drafter.cluster.capacity
    random = Random(recipe.seed)
    large = [2**power for power in range(6, 11) if 2**power <= capacity // 2]
    small = {gpus: share for gpus, share in _LAB_SIZES.items() if gpus <= capacity}
    drawn = []
    for _ in range(recipe.jobs):
        prod = bool(large) and random.random() < _PROD_SHARE
        gpus = random.choice(large) if prod else random.choices([*small], [*small.values()])[0]
        seconds = random.lognormvariate(math.log(_MEDIAN_DURATION), _SPREAD)
        drawn.append((prod, gpus, min(math.ceil(seconds), _MAX_DURATION)))
    gap = sum(gpus * seconds for _, gpus, seconds in drawn) / (capacity * recipe.load * len(drawn))
    submits = accumulate(random.expovariate(1 / gap) for _ in drawn)
    return [
        drafter.job(
            f"j{index}",
            drafter.known_queue("prod" if prod else "lab"),
            drafter.shaped(gpus),
            float(round(submit)),
            float(seconds),
            priority=_PROD_PRIORITY if prod else 0,
            comm_fraction=recipe.comm_fraction,
        )
        for index, ((prod, gpus, seconds), submit) in enumerate(zip(drawn, submits, strict=True))
    ]

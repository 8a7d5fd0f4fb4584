"""Scales a stretch of the mixed trace down to a cluster that a live replay can carry.

The cluster has two blocks of two racks. A rack has 5 nodes for slices of 4, as the trace's has 18
for slices of 16. A large job keeps its share of the cluster, to the nearest slice. Small jobs
keep their size, up to one slice. Jobs that now take a larger share are thinned at random to match.
"""

import csv
import gzip
import random

from closeknit.sandbox import objects

RACKS, RACK_NODES, SLICE = 4, 5, 4
GPUS = 4 * RACKS * RACK_NODES
_TRACE_GPUS = 2304


def nodes():
    return objects.racks(range(1, RACKS + 1), RACK_NODES, racks_per_block=2)


def scaled_rows(path, start, end, seed):
    """The rows of the jobs that are submitted in a stretch, in seconds from its start.

    Jobs that would still be running at its start come first, with the work that they have left.
    """
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", newline="") as file:
        rows = list(csv.DictReader(file))
    rng, made, last = random.Random(seed), [], 0
    for row in rows:
        submit, pods = int(row["submit"]), int(row["pods"])
        left = int(row["duration"]) - max(0, start - submit)
        share = pods * GPUS / _TRACE_GPUS
        is_large = int(row["priority"]) > 0
        scaled = SLICE * max(1, round(share / SLICE)) if is_large else min(pods, SLICE)
        if rng.random() < share / scaled and submit < end and left > 0:
            last = max(submit - start, last + 1)  # No two jobs arrive together.
            size = row["slice_size"] and SLICE
            made.append(
                row | {"submit": last, "duration": left, "pods": scaled, "slice_size": size}
            )
    return made

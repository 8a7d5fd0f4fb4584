"""The problem codes of `check`. Their docstrings are the manual's reference.

A code that can be either an error or a warning is in both classes.
"""

from enum import StrEnum


class Errors(StrEnum):
    """The codes of problems that keep something from working as it is written."""

    MISSING_LABEL = "missing-label"
    """GPU nodes that a flavor selects lack the label of a level."""
    PLACEHOLDER_LABEL = "placeholder-label"
    """A level's label has a value such as `unknown` or `no-imds-data`."""
    CONTRADICTORY_LABELS = "contradictory-labels"
    """A few nodes of a rack name a different parent from the rest, or two Nodes have the same
    hostname label."""
    LEVEL_ORDER = "level-order"
    """A Topology lists a narrower level before a wider one."""
    DANGLING_REFERENCE = "dangling-reference"
    """An object names a queue, flavor, topology, class or level that does not exist, or cohorts
    form a cycle or nest too deeply."""
    NEVER_FITS = "never-fits"
    """A waiting job could not start even if nothing else were running."""
    INVALID_JOB = "invalid-job"
    """A waiting job has a field that closeknit refuses."""
    RUNS_UNQUEUED = "runs-unqueued"
    """An object has a [queue label that reaches no
    pod](../kinds.md#a-queue-label-that-reaches-no-pod)."""
    INVALID_OBJECT = "invalid-object"
    """closeknit refuses an object that is on the cluster."""
    NOT_HONOURED = "not-honoured"
    """A queue admits no job, because closeknit cannot honour one of its settings."""
    UNKNOWN_ADAPTER = "unknown-adapter"
    """A multi-node job's `NCCL_IB_HCA` or `NCCL_SOCKET_IFNAME` matches no adapter."""
    BOOKING = "booking"
    """A [Booking](../bookings.md) cannot be met."""


class Warnings(StrEnum):
    """The codes of problems that are probably mistakes, but stop nothing."""

    NO_TOPOLOGY = "no-topology"
    """There is no Topology, so jobs are placed with no regard to the network."""
    CONTRADICTORY_LABELS = "contradictory-labels"
    """The nodes of a rack are split evenly between different parents."""
    ODD_SIZE = "odd-size"
    """Some racks have more or fewer nodes than most."""
    SHORT_OF_GPUS = "short-of-gpus"
    """Some nodes offer fewer GPUs than similar nodes."""
    SHORT_OF_RDMA = "short-of-rdma"
    """Some nodes lack an RDMA device that similar nodes offer."""
    UNHEALTHY_NODE = "unhealthy-node"
    """Some nodes are faulty or suspect."""
    DANGLING_REFERENCE = "dangling-reference"
    """A flavor or a maintenance window selects no node."""
    NOT_HONOURED = "not-honoured"
    """A field or an annotation has no effect."""
    OVERLAPPING_FLAVORS = "overlapping-flavors"
    """Two flavors have quota on the same GPUs."""
    QUOTA_ABOVE_CAPACITY = "quota-above-capacity"
    """A flavor's nominal GPU quota adds up to more than its healthy nodes have."""
    POLICY_SIDE_EFFECT = "policy-side-effect"
    """The SchedulerPolicy sets `reservation` without `maxOpenEndedGPUs`, which lifts the 256-GPU
    cap on holds. Or it sets `health.unreadyAfter` to 5 minutes or less, which turns off the early
    replacement of dead nodes."""
    NOT_QUEUED = "not-queued"
    """A job names no queue."""
    NO_REQUIRED_LEVEL = "no-required-level"
    """A job of 64 GPUs or more has no required level, slices or size rule."""
    LOW_BACKOFF_LIMIT = "low-backoff-limit"
    """One node failure would use up a Job's [retries](../faults.md#retries)."""
    NO_RDMA = "no-rdma"
    """A multi-node job asks for no RDMA device where nodes offer one, and has no claim, extra
    network, device mount or privilege."""
    UNCHECKED_ADAPTER = "unchecked-adapter"
    """No Node lists its adapters, so a job's NCCL setting cannot be checked."""
    BOOKING = "booking"
    """A Booking lacks nodes that it was promised, or lies in the past."""
    MAINTENANCE = "maintenance"
    """Some jobs would still be running when a maintenance window begins on their nodes."""
    INPUT = "input"
    """Part of the input was skipped, repeated or incomplete."""

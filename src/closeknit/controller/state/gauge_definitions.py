"""The name, labels and help text of each gauge that the leader reports."""

_QUEUE = "cluster_queue"
_LOCAL = "name namespace"
_QUOTA = "cohort cluster_queue flavor resource"
_SHAPE = "topology level gpus"
_BOOKING = "booking cluster_queue"

_PENDING = "Waiting workloads. They are active until they are tried, and then inadmissible."
_ADMITTED = "Admitted workloads that have not finished."
_RESERVING = "Workloads that hold quota."
_USAGE = "The quota that admitted workloads use."
_RESERVATION = "The quota that workloads have reserved."
_SHARE = "Its share of the cohort, in thousandths. It is reported only with fair sharing."

_KUEUES = {
    "pending_workloads": (f"{_QUEUE} status", _PENDING),
    "admitted_active_workloads": (_QUEUE, _ADMITTED),
    "reserving_active_workloads": (_QUEUE, _RESERVING),
    "cluster_queue_status": (f"{_QUEUE} status", "1 for the ClusterQueue's present status."),
    "cluster_queue_nominal_quota": (_QUOTA, "The nominal quota."),
    "cluster_queue_borrowing_limit": (_QUOTA, "The borrowing limit, where one is set."),
    "cluster_queue_lending_limit": (_QUOTA, "The lending limit, where one is set."),
    "cluster_queue_resource_usage": (_QUOTA, _USAGE),
    "cluster_queue_resource_reservation": (_QUOTA, _RESERVATION),
    "cluster_queue_weighted_share": (f"{_QUEUE} cohort", _SHARE),
    "cohort_weighted_share": ("cohort", _SHARE),
    "local_queue_pending_workloads": (f"{_LOCAL} status", _PENDING),
    "local_queue_admitted_active_workloads": (_LOCAL, _ADMITTED),
    "local_queue_reserving_active_workloads": (_LOCAL, _RESERVING),
    "local_queue_resource_usage": (f"{_LOCAL} flavor resource", _USAGE),
    "local_queue_resource_reservation": (f"{_LOCAL} flavor resource", _RESERVATION),
    "local_queue_admission_fair_sharing_usage": (
        f"{_LOCAL} {_QUEUE}",
        "Its past usage, divided by its weight. It is reported only with admission fair sharing.",
    ),
}
_OURS = {
    "gpus": ("state", "GPUs that are used, free, held, spare or unavailable."),
    "nodes": ("state", "Nodes that are ready, suspect, faulty, cordoned or notReady."),
    "free_slots": (_SHAPE, "How many jobs of that size have room now, each inside one domain."),
    "stranded_gpus": (_SHAPE, "Free GPUs that running jobs keep out of such a slot."),
    "booking_status": (f"{_BOOKING} phase", "1 for the Booking's present phase."),
    "booking_nodes": (f"{_BOOKING} state", "A Booking's nodes that are promised, and usable."),
    "booking_gpus": (f"{_BOOKING} state", "Its GPUs that are booked, and used by its queue."),
    "holds": (_QUEUE, "Waiting gangs for which room or quota is held."),
    "stalled_gangs": (_QUEUE, "Running gangs with a failed node and no replacement yet."),
    "oldest_wait_seconds": (_QUEUE, "The age of the oldest waiting gang that is not suspended."),
    "bandwidth_penalty_gpus": (_QUEUE, "Running gangs' GPUs, each weighted by its penalty."),
}

GAUGES: dict[str, tuple[list[str], str]] = {
    f"{prefix}{name}": ([*labels.split(), *more], text)
    for prefix, gauges, more in (("closeknit_", _OURS, ()), ("kueue_", _KUEUES, ("replica_role",)))
    for name, (labels, text) in gauges.items()
}

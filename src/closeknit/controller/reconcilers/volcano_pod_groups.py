"""Moves Volcano's PodGroups on from Pending, which its controller awaits before it makes pods.

That one step is the only write. A Volcano scheduler that still runs takes the same step, and would
undo any later phase of a group in which it sees no pod of its own.
"""

from closeknit.apis import keys, kinds
from closeknit.apis.meta import Object
from closeknit.apis.volcano import VolcanoJob, VolcanoPodGroup
from closeknit.controller.lifecycle.object_index import ObjectIndex
from closeknit.controller.reconcilers.pod_actions import try_merge
from closeknit.jobs.adapter import is_gated
from closeknit.jobs.membership import Group
from closeknit.kube import Client


def pod_groups_of(job: Object) -> list[Group]:
    """The names that the PodGroup of a Volcano Job's gang may have. The second is the older."""
    if not isinstance(origin := kinds.real(job), VolcanoJob):
        return []
    meta = origin.metadata
    names = (f"{meta.name}-{meta.uid}", meta.name)
    return [Group(kinds.VOLCANO_POD_GROUP, meta.namespace, name) for name in names]


async def enqueue(client: Client, pod_group: VolcanoPodGroup, index: ObjectIndex) -> bool:
    """Set the phase to Inqueue if that is due. Returns whether to look at it again later."""
    meta = pod_group.metadata
    if pod_group.status.phase not in ("", "Pending"):
        return False
    if meta.owner and kinds.VOLCANO_JOB.is_named_by(meta.owner):
        # A Job has no pods while it waits in line. Its admission brings it here again.
        record = index.record_of(Group(kinds.VOLCANO_JOB, meta.namespace, meta.owner.name).uid)
        if not (record and record.admission and not record.admission.reserved):
            return False
    elif not (keys.QUEUE in meta.labels or index.catalog.takes_volcano(meta.namespace)):
        group = Group(kinds.VOLCANO_POD_GROUP, meta.namespace, meta.name)
        if not any(map(is_gated, index.pod_groups.pods(group))):
            return True  # Its namespace may yet opt in.
    # Its CRD has no status subresource.
    return not await try_merge(client, pod_group, {"status": {"phase": "Inqueue"}})

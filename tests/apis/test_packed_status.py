"""The controller's notes, as they are kept on Kueue's CRD."""

import random

import msgspec
from msgspec.structs import replace

from closeknit.apis import kinds, packed_status
from closeknit.apis import workload as wire
from closeknit.apis.codec import decode, encode
from closeknit.apis.core import PodTemplate
from closeknit.apis.meta import Condition
from closeknit.apis.scalars import to_time

SPEC = wire.WorkloadSpec((wire.PodSet(PodTemplate(), "idle", 0), wire.PodSet(PodTemplate())))


def status_on(nodes):
    return wire.WorkloadStatus(
        conditions=(Condition("QuotaReserved", "True", "QuotaReserved", "Yes.", to_time(5)),),
        admission=wire.Admission("team", (wire.PodSetAssignment(count=len(nodes)),)),
        unhealthy_nodes=tuple(map(wire.UnhealthyNode, nodes[:20])),
        closeknit=wire.Extras(pod_sets=(wire.RankNodes("main", nodes),), released_at=to_time(6)),
    )


def stored(status):
    return encode(wire.Workload(spec=SPEC, status=packed_status.pack(status, SPEC, 7)))


def read(tree):
    return packed_status.without_packing(decode(kinds.WORKLOAD, msgspec.json.encode(tree)).status)


def test_the_notes_of_a_gang_on_20000_nodes_fit_kueues_schema_and_come_back():
    rng = random.Random(1)
    status = status_on(tuple(f"gke-pool-{rng.getrandbits(32):08x}" for _ in range(20_000)))
    tree = stored(status)
    kept = tree["status"]
    assert "closeknit" not in kept and len(kept["unhealthyNodes"]) == 8
    assert [each["name"] for each in kept["admission"]["podSetAssignments"]] == ["idle", "main"]
    assert 2 < len(kept["conditions"]) <= 16 - 7
    assert max(len(each["message"]) for each in kept["conditions"]) <= 32_768
    rng.shuffle(kept["conditions"])
    assert read(tree) == status
    # A snapshot holds them unpacked.
    assert read(encode(decode(kinds.WORKLOAD, tree))) == status


def test_notes_that_are_outdated_or_broken_are_dropped():
    status = status_on(("n1",))
    for at, change in ((0, {"lastTransitionTime": to_time(9)}), (1, {"message": "é not notes"})):
        tree = stored(status)
        tree["status"]["conditions"][at] |= change
        found = read(tree)
        assert found.closeknit == wire.Extras()
        assert replace(found.admission, pod_set_assignments=()) == wire.Admission("team")

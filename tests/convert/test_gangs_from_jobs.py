import json

import pytest

from closeknit.apis import kinds
from closeknit.apis.codec import decode, encode
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.spec_reader import Invalid
from closeknit.convert.workloads.workloads import draft_workload, to_gang, why_invalid
from closeknit.model import Mode, Slice, TopologyRequest
from closeknit.sandbox.objects import BLOCK, RACK, job

LAYERS = "slice-required-topology-constraints"


def gang_of(manifest, catalog=None):
    catalog, obj = catalog or Catalog(), decode(kinds.JOB, manifest)
    return to_gang(draft_workload(obj, catalog), catalog, 0.0, obj)


def annotated(annotations, pods=8):
    prefixed = {f"kueue.x-k8s.io/podset-{key}": value for key, value in annotations.items()}
    return job("j", pods, queue="q", pod_annotations=prefixed)


def layers(*pairs):
    return json.dumps([{"topology": level, "size": size} for level, size in pairs])


@pytest.mark.parametrize(
    ("annotations", "asked"),
    [
        ({}, TopologyRequest()),
        ({"preferred-topology": RACK}, TopologyRequest(Mode.PREFERRED, RACK)),
        ({"unconstrained-topology": "True"}, TopologyRequest(Mode.UNCONSTRAINED)),
        ({"unconstrained-topology": "false"}, TopologyRequest()),
        (
            {LAYERS: layers((BLOCK, 4), (RACK, 2))},
            TopologyRequest(slices=(Slice(BLOCK, 4), Slice(RACK, 2))),
        ),
    ],
)
def test_annotations_become_a_request(annotations, asked):
    gang = gang_of(annotated(annotations))
    assert (gang.pod_sets[0].topology, gang.blocked) == (asked, None)


@pytest.mark.parametrize(
    ("annotations", "fix"),
    [
        ({"required-topology": RACK, "unconstrained-topology": "true"}, "keep only one"),
        ({"required-topology": "a rack"}, "not a label key"),
        ({"unconstrained-topology": "yes"}, 'write "true" or "false"'),
        ({"slice-size": "2"}, "add kueue.x-k8s.io/podset-slice-required-topology"),
        ({"slice-required-topology": RACK}, "add kueue.x-k8s.io/podset-slice-size"),
        ({"slice-required-topology": RACK, "slice-size": "0"}, "above zero"),
        ({"slice-required-topology": RACK, "slice-size": "16"}, "make it 8 or less"),
        ({LAYERS: "rack=2"}, "not a JSON list such as"),
        ({LAYERS: layers((BLOCK, 4), (RACK, 3))}, "3 does not divide 4"),
        ({LAYERS: layers((RACK, 4), (RACK, 2))}, "a level twice"),
        ({LAYERS: layers((RACK, 4)), "slice-size": "4"}, "remove those"),
        ({"group-name": "7", "required-topology": RACK}, "not a number"),
        ({"group-name": "g", "required-topology": RACK}, "exactly two"),
    ],
)
def test_a_contradiction_is_refused_with_its_fix(annotations, fix):
    assert fix in why_invalid(decode(kinds.JOB, annotated(annotations)), Catalog())


def test_priority_comes_from_the_first_source_that_there_is():
    catalog = Catalog()

    def after(kind, name, value, **fields):
        catalog.put(decode(kind, {"metadata": {"name": name}, "value": value, **fields}))
        return gang_of(manifest, catalog).priority

    manifest = job("j", queue="q")
    assert after(kinds.PRIORITY_CLASS, "unused", 9) == 0
    assert after(kinds.PRIORITY_CLASS, "usual", 1, globalDefault=True) == 1
    manifest["spec"]["template"]["spec"]["priorityClassName"] = "pods"
    assert after(kinds.PRIORITY_CLASS, "pods", 2) == 2
    assert after(kinds.WORKLOAD_CLASS, "default", 3) == 3
    manifest["metadata"]["labels"]["kueue.x-k8s.io/priority-class"] = "named"
    assert after(kinds.WORKLOAD_CLASS, "named", 4) == 4


def test_the_shorter_time_limit_and_the_eviction_annotations_are_read():
    manifest = job("j", queue="q")
    manifest["spec"]["activeDeadlineSeconds"] = 600
    manifest["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = "60"
    manifest["metadata"]["annotations"] = {
        "closeknit.dev/checkpoint-interval": "1h30m",
        "closeknit.dev/last-checkpoint": "1970-01-01T01:00:10+01:00",
        "closeknit.dev/evictable": "true",
    }
    gang = gang_of(manifest)
    assert (gang.time_limit, gang.checkpoint_interval, gang.last_checkpoint) == (60, 5400, 10)
    assert (gang.evictable, gang.do_not_evict) == (True, False)


def test_an_unreadable_do_not_evict_is_invalid_but_still_protects():
    manifest = job("j", queue="q")
    manifest["metadata"]["annotations"] = {"closeknit.dev/do-not-evict": "please"}
    gang = gang_of(manifest)
    assert isinstance(gang.blocked, Invalid)
    assert gang.do_not_evict


def test_a_partly_done_job_keeps_whole_slices():
    manifest = job("j", 8, queue="q", slices=(RACK, 4)) | {"status": {"succeeded": 5}}
    assert gang_of(manifest).pod_sets[0].count == 4


def test_a_workload_read_back_gives_the_jobs_own_gang():
    manifest = job("j", 8, queue="q", required=BLOCK, slices=(RACK, 4), node_selector={"a": "b"})
    written = json.dumps(encode(draft_workload(decode(kinds.JOB, manifest), Catalog())))
    alone = to_gang(decode(kinds.WORKLOAD, written.encode()), Catalog(), 0.0)
    assert (alone.name, alone.kind, alone.pod_sets) == ("j", "Job", gang_of(manifest).pod_sets)

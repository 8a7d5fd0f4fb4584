import pytest
import yaml

from closeknit.apis import kinds
from closeknit.apis.codec import decode
from closeknit.apis.scalars import FieldError, thousandths, to_resources
from closeknit.convert.objects.requests import pod_requests
from closeknit.convert.workloads.catalog import Catalog


def parsed(kind, text):
    return decode(kind, {"metadata": {"name": "it"}, **yaml.safe_load(text)})


def asks(cpu, **fields):
    return {"resources": {"requests": {"cpu": cpu}}, **fields}


@pytest.mark.parametrize(
    ("resource", "quantity", "amount"),
    [
        ("cpu", "1.1", 1100),
        ("cpu", 0.1, 100),
        ("cpu", "1u", 1),
        ("memory", "1.5Gi", 3 * 2**29),
        ("memory", "129e6", 129_000_000),
        ("memory", "1E", 10**18),
        ("memory", "1500m", 2),
        ("memory", "9007199254740993", 2**53 + 1),
    ],
)
def test_quantities_are_exact(resource, quantity, amount):
    assert to_resources(thousandths({resource: quantity}, "")) == {resource: amount}


@pytest.mark.parametrize("quantity", ["", "1K", "1GB", "1 Gi", "-1", "1e999999999", "9Ei", "٣"])
def test_what_is_not_a_quantity_is_refused(quantity):
    with pytest.raises(FieldError, match=r"requests\[cpu\]"):
        thousandths({"cpu": quantity}, "requests")


SIDECAR = asks(2, restartPolicy="Always")


@pytest.mark.parametrize(
    ("spec", "cores"),
    [
        ({"containers": [asks(1), {"resources": {"limits": {"cpu": 3}}}]}, 4),
        ({"containers": [{"resources": {"requests": {"cpu": 1}, "limits": {"cpu": 3}}}]}, 1),
        ({"containers": [asks(1)], "initContainers": [asks(5), asks(3)]}, 5),
        ({"containers": [asks(1)], "initContainers": [SIDECAR]}, 3),
        ({"containers": [asks(1)], "initContainers": [SIDECAR, asks(5)]}, 7),
        ({"containers": [asks(1)], "initContainers": [asks(5), SIDECAR]}, 5),
        ({"containers": [asks(1)], **asks(6), "overhead": {"cpu": 1}}, 7),
        ({"containers": [{}], "resources": {"limits": {"cpu": 6, "nvidia.com/gpu": 1}}}, 6),
        ({"containers": [asks(1)], "resources": {"limits": {"cpu": 6}}}, 1),
    ],
)
def test_a_pod_asks_for_what_kube_scheduler_counts(spec, cores):
    assert pod_requests(decode(kinds.POD, {"spec": spec})) == {"cpu": cores * 1000}


@pytest.mark.parametrize(
    ("desired", "reason", "cores"), [(1, "Deferred", 3), (8, "Deferred", 8), (8, "Infeasible", 3)]
)
def test_a_resize_counts_the_most_that_the_pod_may_hold(desired, reason, cores):
    status = {
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": reason}],
        "containerStatuses": [asks(3, name="c", allocatedResources={"cpu": 2})],
    }
    pod = decode(kinds.POD, {"spec": {"containers": [asks(desired, name="c")]}, "status": status})
    assert pod_requests(pod) == {"cpu": cores * 1000}


def test_a_template_gets_its_namespaces_defaults_and_its_runtimes_overhead():
    catalog = Catalog()
    limits = "[{type: Container, defaultRequest: {cpu: 1}, default: {cpu: 9, memory: 1Ki}}]"
    catalog.put(parsed(kinds.LIMIT_RANGE, f"spec: {{limits: {limits}}}"))
    runtime = "{overhead: {podFixed: {cpu: 250m}}, scheduling: {nodeSelector: {kata: 'yes'}}}"
    catalog.put(parsed(kinds.RUNTIME_CLASS, runtime))
    text = "spec: {runtimeClassName: it, containers: [{}, {resources: {limits: {cpu: 4}}}]}"
    spec = parsed(kinds.POD, text).spec
    requests, nodes = catalog.shape("default", spec, "spec")
    assert requests == {"cpu": 5250, "memory": 2048}
    assert nodes.selector == {"kata": "yes"}
    assert catalog.shape("elsewhere", spec, "spec")[0] == {"cpu": 4250}

"""The sandbox's stand-in kubelet, compared with a real one on what controllers read of a pod."""

import pytest
from harness.cluster import is_true, wait_until
from harness.site import JOBS

from closeknit.sandbox import Sandbox, objects

ENDINGS = {"succeeds": "exit 0", "fails": "exit 1", "is-deleted": None, "runs": None}


def outline(pod):
    status = pod["status"]
    (container,) = status["containerStatuses"]
    ((state, details),) = container["state"].items()
    return {
        "phase": status["phase"],
        "has started": "startTime" in status,
        "conditions": [is_true(pod, each) for each in ("Initialized", "ContainersReady", "Ready")],
        "container": (state, container["ready"], container["restartCount"]),
        "ending": (details.get("exitCode"), details.get("reason")),
        "grace": pod["metadata"].get("deletionGracePeriodSeconds"),
    }


def play(client, template, node, steer):
    """Each pod's outline, once it has met its ending."""

    def once(name, reached):
        return wait_until(lambda: reached(pod := client.get("Pod", name, JOBS)) and pod, name)

    for name, script in ENDINGS.items():
        (container,) = template["containers"]
        command = ["sh", "-c", script] if script else container["command"]
        spec = {**template, "nodeName": node, "containers": [{**container, "command": command}]}
        # The finalizer keeps a deleted pod in sight, as a Job's does.
        meta = {"name": name, "namespace": JOBS, "finalizers": ["example.com/keep"]}
        client.create({"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec})
    try:
        once("is-deleted", lambda pod: is_true(pod, "Ready"))
        once("runs", lambda pod: is_true(pod, "Ready"))
        client.delete("Pod", "is-deleted", JOBS)
        once("is-deleted", lambda pod: pod["metadata"]["deletionGracePeriodSeconds"] == 0)
        steer(once)
        for name in ("succeeds", "fails"):
            once(name, lambda pod: pod["status"]["phase"] in ("Succeeded", "Failed"))
        return {name: outline(client.get("Pod", name, JOBS)) for name in ENDINGS}
    finally:
        for name in ENDINGS:
            client.delete("Pod", name, JOBS)
            client.patch("Pod", name, {"metadata": {"finalizers": None}}, JOBS)


@pytest.mark.long
def test_the_stand_in_reports_pods_as_a_kubelet_does(site):
    template, node = site.job("any")["spec"]["template"]["spec"], site.workers[0]
    real = play(site.cluster, template, node, steer=lambda once: None)

    with Sandbox(controller_manager=False, scheduler=False) as sandbox:

        def steer(once):
            sandbox.kubelet.finish(once("succeeds", lambda pod: is_true(pod, "Ready")))
            sandbox.kubelet.fail(once("fails", lambda pod: is_true(pod, "Ready")))

        namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": JOBS}}
        sandbox.apply(objects.node(node), namespace)
        assert play(sandbox, template, node, steer) == real

"""`closeknit migrate` there and back, with the real Kueue in a pod."""

import itertools
import json
import signal
import subprocess
import threading
from contextlib import contextmanager, suppress
from functools import partial

import pytest
import yaml
from harness import images
from harness.cluster import is_true, wait_until
from harness.site import HOME, JOBS, lives

from closeknit.sandbox import ApiError, objects
from closeknit.sandbox.serve import CLOSEKNIT

pytestmark = pytest.mark.long


@pytest.fixture
def manifests(request):
    """Kueue's own, on the image of the given program, and with a setting to carry over."""
    options = request.config.option
    if not options.kueue_program or options.kubeconfig:
        pytest.skip("this takes a local cluster, --kueue-program and --kueue-manifests")
    found = list(filter(None, yaml.safe_load_all(options.kueue_manifests.read_text())))
    for each in found:
        if each["kind"] == "Deployment":
            (manager,) = each["spec"]["template"]["spec"]["containers"]
            manager |= {"image": images.KUEUE, "imagePullPolicy": "Never", "resources": {}}
        for name, text in each["data"].items() if each["kind"] == "ConfigMap" else ():
            config = yaml.safe_load(text) | {"manageJobsWithoutQueueName": True}
            credits = {"input": objects.GPU, "outputs": {"example.com/credits": "3"}}
            each["data"][name] = yaml.dump(config | {"resources": {"transformations": [credits]}})
    return found


@pytest.fixture
def site(manifests, bare_site, tmp_path):
    """The cluster with Kueue, and without closeknit."""
    cluster, file = bare_site.cluster, tmp_path / "kueue.json"
    file.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests}))
    bare_site.uninstall()
    cluster.kubectl("apply", "--server-side", "-f", file)
    cluster.kubectl("wait", "deployment", "-n=kueue-system", "--all", *_AVAILABLE)
    yield bare_site
    print(cluster.kubectl("logs", "-n=kueue-system", "-l=control-plane", "--tail=30"))
    hooks = [each for each in manifests if each["kind"].endswith(_SERVED_BY_KUEUE)]
    for each in hooks:
        cluster.kubectl("delete", each["kind"], each["metadata"]["name"], "--ignore-not-found")
    cluster.kubectl("delete", "namespace", "kueue-system", "--wait=false")
    # While it runs, it puts its finalizers back.
    wait_until(lambda: not cluster.list("Pod", "kueue-system"), "Kueue to stop")
    bare_site.clear_jobs()
    for kind in ("Workload", "ClusterQueue", "ResourceFlavor", "Topology"):
        for meta in (each["metadata"] for each in cluster.list(kind)):
            free = {"metadata": {"finalizers": None}}
            cluster.patch(kind, meta["name"], free, meta.get("namespace", ""))
    bare_site.uninstall()


_AVAILABLE = "--for=condition=Available", "--timeout=5m"
_SERVED_BY_KUEUE = ("WebhookConfiguration", "APIService")


def queue_of(name, flavor, gpus, version="v1beta2", **spec):
    amounts = {objects.GPU: gpus, "example.com/credits": 3 * gpus}
    resources = [{"name": key, "nominalQuota": quota} for key, quota in amounts.items()]
    group = {
        "coveredResources": list(amounts),
        "flavors": [{"name": flavor, "resources": resources}],
    }
    queue, local = objects.queue(name, gpus, **spec)
    queue["spec"]["resourceGroups"], local["metadata"]["namespace"] = [group], JOBS
    return [each | {"apiVersion": f"kueue.x-k8s.io/{version}"} for each in (queue, local)]


def job(site, name, queue="team", **options):
    made = site.job(name, **options)
    made["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": queue} if queue else {}
    # A Kueue that has just started may count no GPUs for pods that give only limits.
    resources = made["spec"]["template"]["spec"]["containers"][0]["resources"]
    resources["requests"] = resources["limits"]
    return made


@contextmanager
def submitting(site):
    """Jobs that no queue has room for arrive all the time. None may get a pod."""
    stop, accepted = threading.Event(), []

    def submit():
        for queue in itertools.cycle(("team", "")):
            made = job(site, f"eager-{len(accepted)}", queue, pods=64)
            with suppress(ApiError):
                accepted.append(site.cluster.create(made))
                site.cluster.delete("Job", made["metadata"]["name"], JOBS)
            if stop.wait(0.3):
                return

    submitter = threading.Thread(target=submit)
    submitter.start()
    try:
        yield
    finally:
        stop.set()
        submitter.join()
    assert accepted and all(each["spec"]["suspend"] for each in accepted)


def interrupt_at(cluster, words, *flags):
    """Start a move, and kill it as it begins the step that says these words."""
    command = [*cluster.prefix, *CLOSEKNIT, "migrate", f"--kubeconfig={cluster.kubeconfig}", *flags]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as move:
        assert any(words in line for line in move.stderr)
        move.send_signal(signal.SIGKILL)


def test_there_and_back_under_running_and_waiting_jobs(site, tmp_path):
    cluster, image = site.cluster, f"--image={site.image}"
    plain = objects.kueue("ResourceFlavor", "plain", spec={"nodeLabels": objects.POOL})
    namespace = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": JOBS}}
    queues = [*queue_of("team", objects.FLAVOR, 4), *queue_of("flat", "plain", 2)]
    settings = [namespace, *objects.fabric(), plain, *queues]
    wait_until(lambda: cluster.apply(settings), "Kueue's webhooks", despite_errors=True)
    running = {"long": site.run(job(site, "long", required=objects.RACK))}
    running["flat"] = site.run(job(site, "flat", "flat"))
    site.run(job(site, "short"))
    for name, queue in (("second", "team"), ("third", "team"), ("flat-second", "flat")):
        cluster.create(job(site, name, queue))
        wait_until(partial(site.workload, name), "its Workload")

    def assert_undisturbed(*waiting):
        for name, pods in running.items():
            assert lives(site.pods(name)) == lives(pods)
            assert not is_true(site.workload(name), "Evicted")
        assert not any(map(site.pods, waiting))

    print(cluster.closeknit("migrate", image))
    assert not cluster.find("Namespace", HOME)
    with submitting(site):
        interrupt_at(cluster, "Wait for closeknit to lead", "--apply", image)
        print(cluster.closeknit("migrate", "--apply"))
    assert_undisturbed("second", "third", "flat-second")
    cluster.delete("Job", "short", JOBS)
    running["second"] = site.wait_running("second")
    cluster.delete("Job", "flat", JOBS)
    del running["flat"]
    running["flat-second"] = site.wait_running("flat-second")
    assert_undisturbed("third")

    (old := tmp_path / "old.yaml").write_text(
        yaml.dump_all(queue_of("old", "plain", 1, "v1beta1", cohort="all"))
    )
    cluster.kubectl("apply", "-f", old)
    assert cluster.get("ClusterQueue", "old")["spec"]["cohortName"] == "all"

    with submitting(site):
        interrupt_at(cluster, "Start Kueue", "--back", "--apply")
        print(cluster.closeknit("migrate", "--back", "--apply"))
    assert not cluster.find("Deployment", "closeknit", HOME)
    cohort = "get", "clusterqueues.v1beta1.kueue.x-k8s.io", "old", "-o=jsonpath={.spec.cohort}"
    assert cluster.kubectl(*cohort) == "all"
    assert_undisturbed("third")
    # Once Kueue has admitted a job, it has read all that closeknit left.
    cluster.delete("Job", "long", JOBS)
    del running["long"]
    site.wait_running("third")
    assert_undisturbed()

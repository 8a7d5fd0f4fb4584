"""Two replicas: one writes, both answer, and the lease passes between them."""

import asyncio
import base64
import re
import socket
import ssl
import threading
from contextlib import contextmanager, suppress
from datetime import timedelta

import pytest
from stagehand import QUEUE, job, uids

from closeknit.controller.runtime.addresses import Address
from closeknit.controller.runtime.leader_election import Identity, Lease
from closeknit.controller.server.replica import retry_until_reachable
from closeknit.controller.webhook.certificate import Authority
from closeknit.controller.webhook.registration import Registration
from closeknit.convert.workloads.catalog import Catalog
from closeknit.kube import Fence, KubeError, connect
from closeknit.sandbox import ApiError, free_port, objects

HERE = "127.0.0.1"
OURS = "closeknit-system"
SECRET = "closeknit-webhook"
DRY_RUN = "/apis/batch/v1/namespaces/default/jobs?dryRun=All"
HOOKS = "MutatingWebhookConfiguration"


def called(sandbox):
    return sandbox.get(HOOKS, "closeknit")["webhooks"][0]["clientConfig"]


def requests_in_flight(sandbox):
    """How many of the replicas' requests the API server is working on. Watches do not count."""
    gauge = r'current_(?:executing|inqueue)_requests{flow_schema="service-accounts".* (.+)'
    counts = re.findall(gauge, sandbox.kubectl("get", "--raw", "/metrics"))
    assert counts
    return sum(map(float, counts))


def shows(replica, authority):
    """Whether its webhook shows a certificate from that authority."""
    tls = ssl.create_default_context(cadata=authority.decode())
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    with suppress(ssl.SSLError), socket.create_connection((HERE, replica.webhook_port)) as link:
        tls.wrap_socket(link, server_hostname=HERE).close()
        return True
    return False


@contextmanager
def none_refused(sandbox):
    """Jobs are submitted throughout, as dry runs, and the webhook must suspend every one."""
    answers, done = [], threading.Event()

    def submit():
        while not done.wait(0.03):
            try:
                answers.append(
                    sandbox.connection.request("POST", DRY_RUN, job("x"))["spec"]["suspend"]
                )
            except ApiError as error:
                answers.append(error)

    thread = threading.Thread(target=submit)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert set(answers) == {True}


def test_certificates_rotate_and_the_leader_hands_over_with_no_request_refused(stage, sandbox):
    stage.build()
    first, second = stage.serve, sandbox.serve()
    assert (first.leads(), second.leads()) == (True, False)
    assert "stands by" in second.get("/api/overview")[1]
    kept = stage.run("kept")

    def stored():
        return base64.b64decode(sandbox.get("Secret", SECRET, OURS)["data"]["tls.crt"])

    with none_refused(sandbox):
        before = stored()
        sandbox.delete("Secret", SECRET, OURS)
        sandbox.wait_until(lambda: sandbox.find("Secret", SECRET, OURS))
        assert stored() != before
        sandbox.wait_until(lambda: all(shows(each, stored()) for each in (first, second)))
        assert not shows(second, before)
        assert first.process.terminate() == 0
        assert str(second.webhook_port) in called(sandbox)["url"]
        stage.run("later")
    assert uids(sandbox.pods("kept")) == uids(kept)


def test_a_standby_answers_and_a_paused_leader_writes_nothing_on_waking(stage, sandbox):
    stage.build(nodes=1, start=False)
    first = stage.serve = sandbox.serve("--lease-seconds=6")
    second = sandbox.serve()

    # A Service would send calls to either. Here they are sent to the standby by hand.
    hooks = sandbox.get(HOOKS, "closeknit")["webhooks"]
    stage.run("a")
    stage.submit("b")
    stage.waits("b")
    first.pause()
    for hook in hooks:
        url = hook["clientConfig"]["url"]
        hook["clientConfig"]["url"] = url.replace(str(first.webhook_port), str(second.webhook_port))
    sandbox.patch(HOOKS, "closeknit", {"webhooks": hooks})
    with suppress(ApiError):  # The API server takes a moment to learn of the change.
        sandbox.connection.request("POST", f"{DRY_RUN}&timeout=1s", job("x"))
    stage.submit("c", priority_class="high")
    sandbox.create(objects.kueue("LocalQueue", "default", spec={"clusterQueue": "team"}))
    assert stage.submit("caught", queue=None)["metadata"]["labels"][QUEUE] == "default"

    sandbox.wait_until(second.leads)
    sandbox.delete("Job", "a")
    sandbox.wait_running("c", 1)
    sandbox.delete("Job", "c")
    pods = sandbox.wait_running("b", 1)
    stage.until("b", "PodsReady")
    # With the new leader paused in its turn, any write is the old one's.
    second.pause()
    sandbox.delete("Job", "caught")

    def versions():
        kinds = ("Workload", "ClusterQueue", "LocalQueue", "Lease", HOOKS)
        found = [each["metadata"] for kind in kinds for each in sandbox.list(kind)]
        return {
            each["uid"]: each["resourceVersion"]
            for each in found
            if not each["name"].startswith(("apiserver-", "job-caught-"))
        }

    sandbox.wait_until(lambda: not requests_in_flight(sandbox), "the writes that it had sent")
    before = versions()
    first.resume()
    sandbox.wait_until(lambda: "Standing by" in first.process.output())
    assert versions() == before

    second.kill()
    sandbox.wait_until(first.leads)
    assert uids(sandbox.pods("b")) == uids(pods)


def test_a_lease_fences_writes_once_it_goes_unrenewed_and_passes_on_only_after_that(sandbox):
    maps = "/api/v1/namespaces/default/configmaps"

    async def play():
        async with connect(sandbox.kubeconfig, retries=0) as client:
            one, other, reborn = (
                Lease(client, "default", Identity("host", seat, "", pid), 6, lambda: None)
                for seat, pid in (("x", "1"), ("y", "2"), ("y", "3"))
            )
            await one.attempt()
            fenced = client.behind(Fence(lambda: one.permit(1)))
            await fenced.create(maps, {"metadata": {"name": "in-time"}})
            while not other.term:
                await other.attempt()
                await asyncio.sleep(0.1)
            assert one.term
            with pytest.raises(KubeError, match="does not hold the lease"):
                await fenced.create(maps, {"metadata": {"name": "late"}})
            await one.attempt()
            assert not one.term

            # The lease runs out between a write's start and its reaching the wire.
            lapsing = client.behind(Fence(iter([5, 0]).__next__))
            with pytest.raises(KubeError, match="does not hold the lease"):
                await lapsing.create(maps, {"metadata": {"name": "paused"}})

            await reborn.attempt()
            assert reborn.term
            await reborn.release()
            await one.attempt()
            assert (one.term, one.permit(1)) == (2, 0)

    asyncio.run(play())
    assert [each["metadata"]["name"] for each in sandbox.list("ConfigMap", "default")] == [
        "in-time"
    ]


def test_a_start_outlasts_an_api_server_that_has_yet_to_read_its_roles(sandbox):
    sandbox.user("newcomer")
    kubeconfig, tries = sandbox.kubeconfig_for("newcomer"), []
    grant = ("create", "rolebinding", "late", "--clusterrole=cluster-admin")

    async def start():
        async with connect(kubeconfig) as client:

            async def read():
                tries.append(None)
                if len(tries) == 3:
                    sandbox.kubectl(*grant, "--serviceaccount=default:newcomer")
                await client.items("/api/v1/namespaces/default/pods")

            await retry_until_reachable(read)

    asyncio.run(start())
    assert len(tries) >= 3


def test_it_is_not_ready_until_the_api_server_has_reached_its_webhook(sandbox, monkeypatch, caplog):
    sandbox.install_crds()
    monkeypatch.setattr("closeknit.controller.webhook.registration._PROBES_BEFORE_WARNING", 3)

    async def round_trip():
        async with connect(sandbox.kubeconfig) as client:
            lease = Lease(client, "default", Identity("host", "x", "", "1"), 60, lambda: None)
            await lease.attempt()
            nobody = Address(HERE, free_port())
            registration = Registration(client, lease, nobody, Catalog())
            await registration.start()
            trying = asyncio.create_task(registration.round_trip())
            while "has not reached the webhook" not in caplog.text:
                assert not (await asyncio.wait([trying], timeout=0.05))[0]
            assert trying.cancel()

    asyncio.run(round_trip())


def test_an_authority_that_was_replaced_is_trusted_for_a_while_only(monkeypatch):
    old, new, next_ = (Authority.new() for _ in range(3))
    bundle = next_.added_to(new.added_to(old.added_to(b"junk")))
    assert new.added_to(bundle) == bundle
    monkeypatch.setattr("closeknit.controller.webhook.certificate._OVERLAP", timedelta(0))
    assert new.added_to(bundle) == new.data()["tls.crt"] + next_.data()["tls.crt"]
    assert (Authority.new(timedelta(days=300)).due, new.due) == (True, False)
    assert Authority.read(old.data() | {"tls.key": new.data()["tls.key"]}) is None

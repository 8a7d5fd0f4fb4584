"""A researcher signs in to two replicas on a real API server, and sees no other team's names."""

import json
import select
import socket
import socketserver
import threading
import time
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection
from urllib.parse import urlencode

import yaml
from playwright.sync_api import expect
from teams import MARK, RIVAL, job, rival_job, shared_queue, write_history

from closeknit.dashboard.researcher import OPEN
from closeknit.dashboard.site import QUESTIONS
from closeknit.sandbox import objects
from closeknit.sandbox.objects import RACK

# A proxy on this machine is how a stranger arrives over loopback.
PROXIED = {"X-Forwarded-For": "192.0.2.7"}


def token_for(sandbox, account, namespace):
    """For an account in `default` that may list the Workloads of one namespace."""
    named = {"name": f"viewer-{account}", "namespace": namespace}
    rbac = {"apiVersion": "rbac.authorization.k8s.io/v1", "metadata": named}
    rules = [{"apiGroups": ["kueue.x-k8s.io"], "resources": ["workloads"], "verbs": ["list"]}]
    subjects = [{"kind": "ServiceAccount", "name": account, "namespace": "default"}]
    role = {"kind": "Role", "name": named["name"]}
    sandbox.apply(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}},
        {**rbac, "kind": "Role", "rules": rules},
        {**rbac, "kind": "RoleBinding", "roleRef": role, "subjects": subjects},
    )
    return yaml.safe_load(sandbox.kubeconfig_for(account).read_text())["users"][0]["user"]["token"]


def ask(replica, path, token, namespace=""):
    headers = {**PROXIED, "Authorization": f"Bearer {token}", "Closeknit-Namespace": namespace}
    with closing(HTTPConnection("127.0.0.1", replica.port, timeout=60)) as link:
        link.request("GET", path, headers=headers)
        response = link.getresponse()
        return response.status, response.read().decode()


@contextmanager
def service(leader, standby, refusals):
    """A stand-in for a Service. Connections go to the standby until it has refused so often."""
    refused = []

    class Relay(socketserver.BaseRequestHandler):
        def handle(self):
            port = (standby if len(refused) < refusals else leader).port
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as replica:
                other = {replica: self.request, self.request: replica}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    if data.startswith(b"HTTP/1.1 503"):
                        refused.append(port)
                    other[ready].sendall(data)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/", refused
        finally:
            server.shutdown()


def search_every_route(replica, token):
    """Each question that names the rival to an operator must not do so to the researcher."""
    jobs = json.loads(replica.get("/api/overview")[1])["jobs"]
    shape = {"queue": "default/team", "pods": 2, "gpus": 4, "mode": "required", "level": RACK}
    queries = {
        "job": [{"name": each[field]} for each in jobs for field in ("key", "ref")],
        "node": [{"name": "r01-n01"}],
        "room": [{"gpus": 8}],
        "what-if": [shape, shape | {"priority": 1000}, shape | {"queue": f"{RIVAL}/team"}],
        "usage": [{"by": by} for by in ("queue", "namespace", "user")] + [{"find": "gone"}],
    }
    marked = set()
    for question in QUESTIONS:
        for query in queries.get(question, [{}]):
            path = f"/api/{question}?{urlencode(query)}".rstrip("?")
            if MARK in replica.get(path)[1]:  # First, so that its answer is in the cache.
                marked.add(question)
            status, body = ask(replica, path, token)
            assert MARK not in body, path
            closed, foreign = question not in OPEN, RIVAL in query.get("queue", "")
            assert status == (403 if closed else 400 if foreign else 200), (path, body)
    assert marked >= {"overview", "job", "what-if", "calendar", "usage"}
    assert f"{MARK}-urgent" not in replica.get("/metrics")[1]


def test_a_researcher_signs_in_through_a_standby_and_sees_one_namespace(
    sandbox, lax_page, tmp_path
):
    page, database = lax_page, write_history(tmp_path / "history.db", time.time())
    sandbox.create_all(objects.racks([1, 2], 2))
    sandbox.install_crds()
    sandbox.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": RIVAL}})
    sandbox.apply(shared_queue(16))
    leader = sandbox.serve(f"--database={database}")
    standby = sandbox.serve(f"--database={database}", wait=False)
    sandbox.create(job("train", 2))
    sandbox.wait_running("train", 2)
    sandbox.create(rival_job("first", 2, 5, priority_class="high"))
    sandbox.wait_running(f"{MARK}-first", 2, RIVAL)
    sandbox.create(rival_job("urgent", 2, 9, priority_class="high"))
    sandbox.wait_running(f"{MARK}-urgent", 2, RIVAL)
    sandbox.create(rival_job("next", 2, 1, priority_class="high"))
    sandbox.wait_until(lambda: f"{MARK}-next" in leader.get("/api/overview")[1])
    ann, guest = token_for(sandbox, "ann", "default"), token_for(sandbox, "guest", RIVAL)
    search_every_route(leader, ann)

    # The API server is asked about each namespace, whatever it has said of the same token before.
    assert ask(leader, "/api/overview", ann, RIVAL)[0] == 403
    status, body = ask(leader, "/api/overview", guest, RIVAL)
    assert (status, f"{MARK}-urgent" in body, "train" in body) == (200, True, False)
    assert "guest may not list Workloads in all" in ask(leader, "/api/overview", guest)[1]

    standby.wait_ready()
    assert ask(standby, "/api/overview", "nonsense")[0] == 401
    with service(leader, standby, refusals=3) as (url, refused):
        page.set_extra_http_headers(PROXIED)
        assert page.goto(f"{url}#/jobs").status == 401
        page.evaluate("""() => {
            const banner = document.querySelector("#trouble");
            window.told = [];
            const observer = new MutationObserver(() => told.push(banner.textContent));
            observer.observe(banner, { childList: true });
        }""")
        page.get_by_label("Token").fill(ann)
        page.get_by_label("Namespace").fill("kube-system")
        page.keyboard.press("Enter")
        expect(page.locator("#trouble")).to_contain_text("in namespace kube-system")
        page.get_by_label("Token").fill(ann)
        page.keyboard.press("Enter")
        expect(page.locator("tbody tr")).to_contain_text(["default/train"])
        assert refused == [standby.port] * 3
        assert not [each for each in page.evaluate("told") if "stands by" in each]
        expect(page.locator("header")).to_contain_text("Namespace default")
        page.get_by_role("link", name="default/train").click()
        expect(page.locator("main")).to_contain_text("Displaced by another team's job")
        assert MARK not in page.content()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_label("Token")).to_be_visible()
        assert "train" not in page.locator("main").text_content()

    # The new leader tells of the eviction from the Workload's status, which names the rival.
    assert leader.process.terminate() == 0
    sandbox.wait_until(standby.leads)
    search_every_route(standby, ann)

    database.unlink()
    sandbox.kubelet.finish_job(f"{MARK}-first", namespace=RIVAL)
    sandbox.wait_running(f"{MARK}-next", 2, RIVAL)
    assert "there is no such file" in standby.get("/api/usage?period=day")[1]
    told = json.loads(ask(standby, "/api/usage?period=day", ann)[1])
    assert told["problem"] == "The history cannot be read now."
    assert ann not in standby.process.output(500)

"""The client against the real API server, through a loopback relay where a fault is needed."""

import asyncio
import base64
import json
import ssl
import sys
import time
from contextlib import asynccontextmanager
from unittest.mock import Mock

import aiohttp
import pytest
from aiohttp import web

from closeknit.kube import ApiError, KubeError, Reflector, connect
from closeknit.kube import client as client_module
from closeknit.kube import reflector as reflector_module
from closeknit.sandbox import free_port

MAPS = "/api/v1/namespaces/default/configmaps"


def config_map(name):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}


def kubeconfig(sandbox, path, user=None, server=None):
    config = json.loads(sandbox.kubeconfig.read_text())
    if user:
        config["users"][0]["user"] = user
    if server:
        config["clusters"][0]["cluster"]["server"] = server
    path.write_text(json.dumps(config))
    return path


def admin_token(sandbox):
    return json.loads(sandbox.kubeconfig.read_text())["users"][0]["user"]["token"]


@asynccontextmanager
async def relay(sandbox, tmp_path, fault):
    """A client whose requests go to `fault` first, and to the API server if it gives None."""
    cluster = json.loads(sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]
    authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
    tls = ssl.create_default_context(cadata=authority)

    async def forward(request):
        if (answer := await fault(request)) is not None:
            return answer
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        url, body = sandbox.url + request.path_qs, await request.read()
        async with session.request(
            request.method, url, data=body, headers=headers, ssl=tls
        ) as upstream:
            return web.Response(status=upstream.status, body=await upstream.read())

    runner = web.ServerRunner(web.Server(forward), shutdown_timeout=0.1)
    await runner.setup()
    port = free_port()
    await web.TCPSite(runner, "127.0.0.1", port).start()
    path = kubeconfig(sandbox, tmp_path / "relay", server=f"http://127.0.0.1:{port}")
    try:
        async with aiohttp.ClientSession() as session, connect(path) as client:
            yield client
    finally:
        await runner.cleanup()


class Log:
    def __init__(self):
        self.calls = []

    def put(self, namespace, name, body):
        self.calls.append(f"+{name}")

    def delete(self, namespace, name):
        self.calls.append(f"-{name}")


async def until(probe):
    async with asyncio.timeout(30):
        while not probe():  # noqa: ASYNC110
            await asyncio.sleep(0.01)


def test_a_list_follows_its_pages(sandbox, monkeypatch):
    sandbox.create_all(config_map(f"m{number}") for number in range(7))
    monkeypatch.setattr(client_module, "PAGE_SIZE", 3)

    async def sizes():
        async with connect(sandbox.kubeconfig) as client:
            return [len(page.items) async for page in client.pages(MAPS)]

    assert asyncio.run(sizes()) == [3, 3, 1]


def test_a_stale_patch_conflicts_and_a_successor_is_not_deleted(sandbox):
    old = sandbox.create(config_map("m"))["metadata"]
    sandbox.delete("ConfigMap", "m")
    sandbox.create(config_map("m"))

    async def write():
        async with connect(sandbox.kubeconfig) as client:
            await client.delete(f"{MAPS}/m", old["uid"])
            assert await client.get(f"{MAPS}/m")
            assert await client.get(f"{MAPS}/other") is None
            stale = {"metadata": {"resourceVersion": old["resourceVersion"]}, "data": {"a": "b"}}
            await client.patch(f"{MAPS}/m", stale)

    with pytest.raises(ApiError) as raised:
        asyncio.run(write())
    assert raised.value.status == 409
    assert not raised.value.refused


def test_a_busy_server_is_tried_again_when_it_says(sandbox, tmp_path):
    answers = [web.Response(status=429, headers={"Retry-After": "1"}), web.Response(status=503)]
    arrivals = []

    async def fault(request):
        arrivals.append(time.monotonic())
        return answers.pop(0) if answers else None

    async def create():
        async with relay(sandbox, tmp_path, fault) as client:
            await client.create(MAPS, config_map("m"))

    asyncio.run(create())
    assert sandbox.find("ConfigMap", "m")
    assert len(arrivals) == 3
    assert arrivals[1] - arrivals[0] >= 1


def test_lost_history_is_listed_again_with_its_deletions(sandbox, tmp_path):
    sandbox.apply(config_map("kept"), config_map("gone"))
    bookmark = {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "12345"}}}
    expired = {"type": "ERROR", "object": {"kind": "Status", "code": 410, "message": "too old"}}
    script, versions, log = [bookmark, expired], [], Log()

    async def fault(request):
        if "watch" not in request.query or not script:
            return None
        versions.append(request.query["resourceVersion"])
        return web.Response(text=json.dumps(script.pop(0)) + "\n")

    async def follow():
        async with relay(sandbox, tmp_path, fault) as client:
            reflector = Reflector(client, MAPS, log)
            await reflector.sync()
            sandbox.delete("ConfigMap", "gone")
            sandbox.create(config_map("new"))
            following = asyncio.create_task(reflector.follow())
            await until(lambda: "-gone" in log.calls)
            following.cancel()

    asyncio.run(follow())
    assert log.calls == ["+gone", "+kept", "+new", "-gone"]
    assert versions[1] == "12345"


@pytest.mark.bookmarks
def test_catching_up_watches_to_the_present_and_lists_only_where_that_fails(sandbox, monkeypatch):
    monkeypatch.setattr(reflector_module, "_LISTED_A_SECOND", 0.1)
    sandbox.create_all(map(config_map, ("gone", "kept")))
    log, lists = Log(), []

    async def catch_up():
        async with connect(sandbox.kubeconfig) as client:
            reflector = Reflector(client, MAPS, log)
            await reflector.sync()
            sync = reflector.sync
            monkeypatch.setattr(reflector, "sync", lambda: lists.append(1) or sync())
            sandbox.delete("ConfigMap", "gone")
            sandbox.create(config_map("new"))
            # The newest write is of another kind, so only a bookmark can show the present.
            sandbox.create({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "other"}})
            await reflector.catch_up()
            assert (log.calls[2:], lists) == (["-gone", "+new"], [])

            sandbox.create(config_map("restored"))
            reflector._version = str(2**40)  # As after a restore of etcd from a backup.
            await reflector.catch_up()
            assert (log.calls[4:], len(lists)) == (["+restored"], 1)

            sandbox.delete("ConfigMap", "kept")
            monkeypatch.setattr(client, "watch", Mock(side_effect=ApiError(410, "too old")))
            await reflector.catch_up()
            assert (log.calls[5:], len(lists)) == (["-kept"], 2)

    asyncio.run(catch_up())


def test_an_older_version_is_followed_where_the_first_is_not_served(sandbox):
    sandbox.create(config_map("old"))
    log = Log()

    async def follow():
        async with connect(sandbox.kubeconfig) as client:
            reflector = Reflector(
                client, MAPS.replace("v1", "v2"), log, optional=True, older=[MAPS]
            )
            await reflector.sync()
            following = asyncio.create_task(reflector.follow())
            sandbox.create(config_map("new"))
            await until(lambda: "+new" in log.calls)
            following.cancel()

    asyncio.run(follow())
    assert log.calls == ["+old", "+new"]


def test_an_exec_plugin_is_run_again_when_its_token_is_refused(sandbox, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired")
    version = "client.authentication.k8s.io/v1"
    program = (
        "import json, pathlib, sys;"
        f"print(json.dumps(dict(apiVersion={version!r}, kind='ExecCredential',"
        "status=dict(token=pathlib.Path(sys.argv[1]).read_text()))))"
    )
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", program, str(token)]}
    path = kubeconfig(sandbox, tmp_path / "config", user={"exec": plugin})
    sandbox.create(config_map("m"))

    async def read():
        async with connect(path) as client:
            token.write_text(admin_token(sandbox))
            return await client.items(MAPS)

    assert len(asyncio.run(read())) == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (None, "no kubeconfig at"),
        ("", "not a usable kubeconfig"),
        ("a: [", "not a usable kubeconfig"),
        ("apiVersion: v1\nkind: Config\n", "current-context is not set"),
        (
            "{current-context: c, contexts: [{name: c, context: {cluster: k}}],"
            " clusters: [{name: k, cluster: {server: nowhere}}]}",
            "server is not an http or https URL",
        ),
    ],
)
def test_an_unusable_kubeconfig_is_named_in_one_line(tmp_path, text, cause):
    path = tmp_path / "config"
    if text is not None:
        path.write_text(text)

    async def load():
        async with connect(path):
            pass

    with pytest.raises(KubeError, match=cause) as raised:
        asyncio.run(load())
    assert str(path) in str(raised.value)
    assert "\n" not in str(raised.value)

"""`closeknit manifests`, and how `closeknit serve` starts."""

import asyncio
import json
import socket

import pytest
import yaml

from closeknit.cli import main
from closeknit.controller.server.manager import Controller
from closeknit.kube import connect
from closeknit.sandbox import Sandbox, free_port, objects
from closeknit.sandbox.client import STRATEGIC_PATCH


def run(capsys, *arguments):
    with pytest.raises(SystemExit) as raised:
        main([str(argument) for argument in arguments])
    return raised.value.code, *capsys.readouterr()


def test_the_installation_passes_a_server_side_dry_run(sandbox, capsys):
    _, text, _ = run(capsys, "manifests", "--image", "example.com/closeknit:1")
    everything = list(yaml.safe_load_all(text))
    specs = (
        each["spec"]["template"]["spec"] for each in everything if "apps" in each["apiVersion"]
    )
    assert [spec["containers"][0]["image"] for spec in specs] == ["example.com/closeknit:1"] * 2
    # A dry run makes no namespace for the objects that follow.
    sandbox.apply(each for each in everything if each["kind"] == "Namespace")
    told = sandbox.kubectl("apply", "--dry-run=server", "-f", "-", stdin=text)
    assert told.count("(server dry run)") == len(everything)


def test_the_crds_keep_unknown_fields_and_know_kueues_short_names(sandbox):
    sandbox.install_crds()
    queue = objects.queue("team", 8, later={"a": 1})[0]
    quota = queue["spec"]["resourceGroups"][0]["flavors"][0]["resources"][0]
    quota |= {"nominalQuota": 0.5, "deeper": ["kept"]}
    sandbox.kubectl("apply", "-f", "-", stdin=json.dumps(queue))
    stored = json.loads(sandbox.kubectl("get", "cq", "team", "-o", "json"))["spec"]
    assert stored["later"] == {"a": 1}
    assert stored["resourceGroups"] == queue["spec"]["resourceGroups"]
    assert "team" in sandbox.kubectl("get", "cq,lq,rf,wl,kwl,wpc,topo,co")


def test_heartbeats_cause_no_scheduling_work(stage, sandbox):
    stage.build(nodes=1, start=False)
    stage.submit("large", 2, spec={"suspend": True})

    def beat():
        for second in range(20):
            ready = {"type": "Ready", "lastHeartbeatTime": f"2030-01-01T00:00:{second:02}Z"}
            patch = {"status": {"conditions": [ready]}}
            sandbox.patch(
                "Node", "r01-n01", patch, subresource="status", content_type=STRATEGIC_PATCH
            )
        # The node watch brings this after every heartbeat.
        stage.add_nodes([objects.node("last")])

    async def watch():
        async with connect(sandbox.kubeconfig) as client:
            controller = Controller(client)
            await controller.rebuild()
            running = asyncio.create_task(controller.run())
            await asyncio.to_thread(stage.waits, "large")
            engine = controller.engine
            before = engine.version
            await asyncio.to_thread(beat)
            await asyncio.to_thread(sandbox.wait_until, lambda: engine.node("last"))
            running.cancel()
            engine.check()
            return engine.version - before

    assert asyncio.run(watch()) == 1


def test_serve_says_in_one_line_why_it_cannot_start(binaries, capsys, tmp_path):
    url = f"--webhook-url=https://127.0.0.1:{free_port()}"
    listen = f"--listen=127.0.0.1:{free_port()}"

    def refusal(*arguments):
        status, _, errors = run(capsys, "serve", *arguments)
        assert status == 2
        (line,) = errors.splitlines()
        return line

    assert "needs --webhook-url" in refusal(listen)
    assert "is not HOST:PORT" in refusal("--listen=8080", url)
    assert "is not https://HOST:PORT" in refusal(listen, "--webhook-url=http://127.0.0.1:1")
    assert "no kubeconfig at" in refusal(listen, url, f"--kubeconfig={tmp_path / 'none'}")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        assert f"cannot listen at {address}: Address already" in refusal(f"--listen={address}", url)
    with Sandbox(controller_manager=False, scheduler=False, kubelet=False) as bare:
        kubeconfig = f"--kubeconfig={bare.kubeconfig}"
        assert "closeknit manifests --crds" in refusal(listen, url, kubeconfig)
        bare.api_server.kill()
        assert f"cannot reach the cluster at {bare.url}" in refusal(listen, url, kubeconfig)

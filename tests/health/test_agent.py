"""The agent on the sandbox, with the installation's own rights and a token bound to its Node."""

import asyncio
import os
import threading
from contextlib import ExitStack, contextmanager, suppress

import pytest
import yaml
from samples import links, smi_xml, xid

from closeknit.apis.keys import NVLINK_LABELS
from closeknit.fabric.readers.inside import nvlink_labels
from closeknit.health import agent
from closeknit.health.probes import Probes
from closeknit.install.agent import AGENT
from closeknit.install.bundle import installation
from closeknit.kube import ApiError, connect
from closeknit.sandbox import objects
from closeknit.sandbox.client import STRATEGIC_PATCH
from closeknit.sandbox.serve import CLOSEKNIT

SYSTEM = "closeknit-system"
FAULTY, SUSPECT = "CloseknitFaulty", "CloseknitSuspect"
REMAP = "<remapped_rows><remapped_row_failure>{}</remapped_row_failure></remapped_rows>"


class Machine:
    """Node n1: its log, its boot id, its nvidia-smi and its agent's kubeconfig."""

    def __init__(self, sandbox, folder):
        self.sandbox, self.folder = sandbox, folder
        self.log, self.boot = folder / "kern.log", folder / "boot_id"
        self.log.touch()
        self.boot.write_text("first")
        wanted = [each for each in installation() if each["metadata"]["name"] in (SYSTEM, AGENT)]
        sandbox.apply(wanted, objects.node("n1"), objects.node("n2"))
        self.kubeconfig = self._pods_kubeconfig(wanted[-1]["spec"]["template"]["spec"])
        sandbox.wait_until(lambda: "bound to" in self.refusal("n2", {}), "the admission policy")

    def _pods_kubeconfig(self, spec):
        """With a token such as the kubelet would mount in the DaemonSet's pod."""
        account = spec["serviceAccountName"]
        container = {"name": "agent", "image": "closeknit"}
        pod = {"nodeName": "n1", "serviceAccountName": account, "containers": [container]}
        metadata = {"name": "agent", "namespace": SYSTEM}
        self.sandbox.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": pod})
        binding = ("--bound-object-kind=Pod", "--bound-object-name=agent")
        token = self.sandbox.kubectl("create", "token", account, "-n", SYSTEM, *binding)
        config = yaml.safe_load(self.sandbox.kubeconfig_for(account, SYSTEM).read_text())
        config["users"][0]["user"] = {"token": token.strip()}
        (self.folder / "kubeconfig").write_text(yaml.safe_dump(config))
        return self.folder / "kubeconfig"

    def refusal(self, node, patch, kubeconfig=None, path="/status"):
        async def write():
            async with connect(kubeconfig or self.kubeconfig) as client:
                target = f"/api/v1/nodes/{node}{path}"
                await client.request("PATCH", target, patch, content_type=STRATEGIC_PATCH)

        try:
            asyncio.run(write())
        except ApiError as error:
            return str(error)
        return ""

    @contextmanager
    def agent(self, **options):
        options = {"probe_every": 0, "poll_every": 0.02, "boot_id": self.boot, **options}
        loop = asyncio.new_event_loop()
        task = loop.create_task(
            agent.run(agent.Settings("n1", (self.log,), **options), self.kubeconfig)
        )
        thread = threading.Thread(target=loop.run_until_complete, args=[asyncio.wait([task])])
        thread.start()
        try:
            yield
        finally:
            loop.call_soon_threadsafe(task.cancel)
            thread.join()
            loop.close()
            with suppress(asyncio.CancelledError):
                task.result()

    def say(self, *lines):
        with self.log.open("a") as file:
            file.writelines(f"[   12.000000] {line}\n" for line in lines)

    def until(self, type_, status, saying=""):
        def probe():
            conditions = self.sandbox.get("Node", "n1")["status"]["conditions"]
            found = next((each for each in conditions if each["type"] == type_), {})
            return found.get("status") == status and saying in found.get("message", "") and found

        return self.sandbox.wait_until(probe, f"{type_}={status} {saying}", 20)


@pytest.fixture
def machine(sandbox, tmp_path):
    return Machine(sandbox, tmp_path)


@pytest.fixture
def nvidia_smi(tmp_path, monkeypatch):
    """Sets what a stand-in prints for each last argument."""
    program = tmp_path / "nvidia-smi"
    program.write_text(f'#!/bin/sh\nfor last; do :; done\ncat "{tmp_path}/answer$last"\n')
    program.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")

    def answer(flag, text):
        (tmp_path / "next").write_text(text)
        (tmp_path / "next").rename(tmp_path / f"answer{flag}")

    answer("-x", smi_xml(REMAP.format("No"), REMAP.format("No")))
    answer("--status", links(["25 GB/s"], ["25 GB/s"]))
    answer("--errorcounters", links(["CRC Errors: 900"]))
    return answer


def test_a_token_reaches_only_its_own_nodes_two_conditions(machine, sandbox):
    def sets(type_):
        return {"status": {"conditions": [{"type": type_, "status": "False"}]}}

    assert machine.refusal("n1", sets(FAULTY)) == ""
    assert "bound to" in machine.refusal("n2", sets(FAULTY))
    assert "bound to" in machine.refusal("n1", sets(FAULTY), sandbox.kubeconfig_for(AGENT, SYSTEM))
    assert "only the conditions" in machine.refusal("n1", sets("Ready"))
    assert "only the conditions" in machine.refusal("n1", {"status": {"allocatable": {"cpu": "1"}}})
    assert "no metadata" in machine.refusal("n1", {"metadata": {"labels": {"rack": "9"}}})
    assert "no metadata" in machine.refusal("n1", {"metadata": {"annotations": {"a": "b"}}})
    assert "cannot patch" in machine.refusal("n1", {"spec": {"unschedulable": True}}, path="")
    assert machine.refusal("n2", sets("Ready"), sandbox.kubeconfig) == ""


def test_the_command_keeps_a_fault_through_rotation_and_kill_until_a_repair(machine, sandbox):
    flags = (f"--log={machine.log}", f"--kubeconfig={machine.kubeconfig}", "--probe-every=0s")
    with ExitStack() as stack:
        process = sandbox.processes.spawn("agent", [*CLOSEKNIT, "agent", "--node=n1", *flags])
        stack.callback(process.kill)
        machine.until(FAULTY, "False")
        machine.say(xid(13), xid(79))
        first = machine.until(FAULTY, "True", "Xid 79 on 0000:91:00")
        assert "Xid 13" not in first["message"]

        process.kill()
        machine.say(xid(48))
        machine.log.rename(f"{machine.log}.1")
        machine.say(xid(94))
        process.start()
        machine.until(SUSPECT, "True", "Xid 94")
        again = machine.until(FAULTY, "True", "Xid 48")
        assert again["message"].startswith(first["message"] + ". ")
        assert again["lastTransitionTime"] == first["lastTransitionTime"]

        sandbox.kubectl("annotate", "node", "n1", "closeknit.dev/repaired=ticket-1")
        machine.until(FAULTY, "False")
        machine.say(xid(119))
        assert "Xid 79" not in machine.until(FAULTY, "True", "Xid 119")["message"]
        machine.until("Ready", "True")
        assert process.terminate() == 0


def test_a_reboot_a_reset_or_time_clears_what_it_should(machine):
    machine.say(xid(48), "Linux version 6.8.0", xid(79))
    with machine.agent():
        assert "Xid 48" not in machine.until(FAULTY, "True", "Xid 79")["message"]
    machine.boot.write_text("second")
    with machine.agent(warnings_last=4):
        machine.until(FAULTY, "False")
        machine.say(xid(119), "ib0: Lost carrier", "ib0: Lost carrier")
        machine.until(SUSPECT, "True", "ib0")
        machine.until(SUSPECT, "False")
        machine.until(FAULTY, "True", "Xid 119")
        machine.say(xid(154, "GPU recovery action changed from 0x1 (Reset) to 0x0 (None)"))
        machine.until(FAULTY, "False")


def test_probes_set_and_clear_and_a_wiped_condition_returns(machine, sandbox, nvidia_smi):
    with machine.agent(probe_every=0.05):
        nvidia_smi("-x", smi_xml(REMAP.format("Yes")))
        machine.until(FAULTY, "True", "remap-failure on 0000:1a:00")
        wiped = {"status": {"conditions": [{"type": FAULTY, "status": "False"}]}}
        sandbox.patch("Node", "n1", wiped, subresource="status", content_type=STRATEGIC_PATCH)
        machine.until(FAULTY, "True")
        nvidia_smi("-x", smi_xml(REMAP.format("No")))
        machine.until(FAULTY, "False")


def test_nvlink_labels_follow_nvidia_smi_but_not_its_faults(machine, sandbox, nvidia_smi):
    def report(clique, cluster="ab", more=""):
        fields = f"<state>Completed</state><cliqueId>{clique}</cliqueId>"
        gpu = f"<fabric>{fields}<clusterUuid>{cluster}</clusterUuid></fabric>{more}"
        nvidia_smi("-x", smi_xml(gpu, gpu))

    def labels():
        return [sandbox.get("Node", "n1")["metadata"]["labels"].get(key) for key in NVLINK_LABELS]

    report(7)
    nvidia_smi("-m", "GPU0 GPU1 CPU Affinity NUMA Affinity\nGPU0 X NV4 0-7 0\nGPU1 NV4 X 8-9 1\n")
    with machine.agent(probe_every=0.05, labels_for=nvlink_labels):
        sandbox.wait_until(lambda: labels() == ["ab.7", "2", "1"], "the labels")
        report(8, more=REMAP.format("Yes"))
        machine.until(FAULTY, "True")
        assert labels() == ["ab.7", "2", "1"]
        report(0, cluster="N/A")
        sandbox.wait_until(lambda: labels() == [None, "2", "1"], "the clique to go")


def test_only_new_link_errors_count_and_mig_needs_no_links(tmp_path, nvidia_smi):
    async def story():
        probes = Probes(str(tmp_path / "nvidia-smi"))
        assert await probes.run() == ([], [])
        nvidia_smi("--errorcounters", links(["CRC Errors: 905"]))
        nvidia_smi("--status", links(["25 GB/s"], ["<inactive>"]))
        (inactive,), (errors,) = await probes.run()
        assert (inactive.device, inactive.verdict, errors.count) == ("GPU 1", "faulty", 5)
        nvidia_smi("-x", smi_xml("", "<mig_mode><current_mig>Enabled</current_mig></mig_mode>"))
        assert await probes.run() == ([], [])

    asyncio.run(story())


def test_a_hung_nvidia_smi_is_suspect(tmp_path):
    program = tmp_path / "nvidia-smi"
    program.write_text("#!/bin/sh\nexec sleep 60\n")
    program.chmod(0o755)
    (finding,), _ = asyncio.run(Probes(str(program), timeout=0.1).run())
    assert (finding.verdict, finding.message) == ("suspect", "it gave no answer in 0.1 s")


def test_the_command_says_in_one_line_why_it_cannot_start(cli, sandbox, tmp_path):
    (tmp_path / "log").touch()
    usual = ("agent", "--node=n9", f"--kubeconfig={sandbox.kubeconfig}")
    for flags, cause in {
        (f"--log={tmp_path}/none",): "there is no such file",
        (f"--log={tmp_path}/log",): "has no Node n9",
        (f"--log={tmp_path}/log", "--forget-faults=soon"): "--forget-faults",
    }.items():
        status, _, errors = cli(*usual, *flags)
        assert (status, errors.count("\n")) == (2, 1)
        assert cause in errors


def test_why_shows_the_evidence_and_no_job_is_offered_the_node(machine, sandbox, cli):
    sandbox.install_crds()
    rack = {objects.BLOCK: "b1", objects.RACK: "r01"}
    nodes = [objects.node(name, rack) for name in ("n1", "n2")]
    job = objects.job("train", 2, queue="team", required=objects.RACK)
    job["spec"]["suspend"] = True
    sandbox.apply(nodes, objects.fabric(), objects.queue("team", 8), job)
    machine.say(xid(79))
    with machine.agent():
        machine.until(FAULTY, "True")
    status, output, _ = cli("why", "train", f"--kubeconfig={sandbox.kubeconfig}")
    assert status == 0
    assert "Xid 79 on 0000:91:00" in output

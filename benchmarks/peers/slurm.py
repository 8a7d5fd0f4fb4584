"""Asks a real slurmctld where it would place a case's gang.

No slurmd runs, and only a slurmd can register GPUs, so each GPU is stood in for by a CPU.
slurmctld listens on every address, so it runs only where loopback is the sole interface.
"""

import getpass
import os
import re
import socket
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from typing import ClassVar

from closeknit.sandbox import SandboxError, free_port
from peers.interface import CannotExpress
from peers.placement_cases import NODE_GPUS, block_of, rack_of

_ISOLATE = (
    "unshare --net sh -c "
    """'ip link set lo up && ip address add 127.0.0.2/8 dev lo && exec "$@"' sh"""
)
"""Slurm's address look-ups fail on a machine whose only address is 127.0.0.1."""
_SETTINGS = """\
ClusterName=benchmark
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={port}
SlurmUser={user}
AuthType=auth/none
CredType=cred/none
PluginDir={plugins}
StateSaveLocation={folder}
SlurmctldPidFile={folder}/pid
MailProg=/bin/true
SlurmdTimeout=0
SlurmdParameters=config_overrides
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU,CR_Pack_Nodes
TopologyPlugin=topology/tree
PartitionName=all Nodes=ALL Default=YES State=UP
"""


class Slurm:
    """Slurm with topology/tree: a leaf switch for each rack, and one switch for each block."""

    name = "Slurm"
    paths: ClassVar = {"--slurm": "the folder that Debian's Slurm packages are unpacked in, or /"}

    def __init__(self, root):
        if [name for _, name in socket.if_nameindex()] != ["lo"]:
            raise SandboxError(
                f"Slurm may run only where there is no network. As root, put this first: {_ISOLATE}"
            )
        self._root = root
        self._plugins = next(root.glob("usr/lib/*/slurm-wlm"), None)
        if self._plugins is None:
            raise SandboxError(f"{root} has no Slurm plugins under usr/lib")

    def place(self, case):
        """Each task's node, or None. Every case has a controller of its own."""
        requests = _requests(case)
        with tempfile.TemporaryDirectory(prefix="closeknit-slurm-") as folder:
            self._configure(Path(folder), case)
            command = [self._root / "usr/sbin/slurmctld-wlm", "-D", "-c"]
            with (log := Path(folder, "log")).open("w") as output:
                daemon = subprocess.Popen(
                    command, env=self._environment, stdout=output, stderr=output
                )
            try:
                deadline = time.monotonic() + 60
                while "Running as primary controller" not in log.read_text():
                    if daemon.poll() is not None or time.monotonic() > deadline:
                        raise SandboxError(f"slurmctld did not start:\n{log.read_text()[-2000:]}")
                    time.sleep(0.02)
                self._occupy(case)
                job = next(filter(None, (self._allocate(*each) for each in requests)), None)
                return job and self._nodes_of(job, case)
            finally:
                daemon.kill()
                daemon.wait()

    def _configure(self, folder, case):
        host, user = socket.gethostname().partition(".")[0], getpass.getuser()
        settings = _SETTINGS.format(
            host=host, port=free_port(), user=user, plugins=self._plugins, folder=folder
        )
        racks, blocks = defaultdict(list), defaultdict(dict)
        for port, node in enumerate(case.free, 20000):
            racks[rack_of(node)].append(node)
            blocks[block_of(node)][rack_of(node)] = None
            settings += (
                f"NodeName={node} NodeAddr=127.0.0.1 Port={port} CPUs={NODE_GPUS} "
                f"Features={block_of(node)},{rack_of(node)} State=IDLE\n"
            )
        switches = [f"SwitchName={name} Nodes={','.join(each)}" for name, each in racks.items()]
        for name, below in (*blocks.items(), ("top", blocks)):
            switches.append(f"SwitchName={name} Switches={','.join(below)}")
        (folder / "slurm.conf").write_text(settings)
        (folder / "topology.conf").write_text("\n".join(switches) + "\n")
        self._environment = {
            "PATH": os.defpath,
            "SLURM_CONF": str(folder / "slurm.conf"),
            "LD_LIBRARY_PATH": f"{self._plugins}:{self._plugins.parent}",
        }

    def _occupy(self, case):
        # Slurm may add up CPUs that are too few for a task, so those are occupied as well.
        usable = {node: free - free % case.gpus for node, free in case.free.items()}
        for free in set(usable.values()) - {NODE_GPUS}:
            nodes = [node for node, gpus in usable.items() if gpus == free]
            used = NODE_GPUS - free
            where = f"--nodelist={','.join(nodes)}", f"--nodes={len(nodes)}"
            if not self._allocate(*where, f"--cpus-per-task={used}"):
                raise SandboxError(f"Slurm did not occupy the used GPUs of {case.name}")

    def _allocate(self, *options):
        """The job's number, or None if it cannot start now."""
        said = self._run("salloc", "--no-shell", "--immediate", *options)
        if granted := re.search(r"Granted job allocation (\d+)", said):
            return granted[1]
        if not re.search("nodes are busy|configuration (is )?not available|More processors", said):
            raise SandboxError(f"salloc {' '.join(options)}: {said}")
        return None

    def _nodes_of(self, job, case):
        """Slurm allocates nodes, and lays out tasks later. Here the nodes take them in turns."""
        names = self._run("squeue", "--noheader", f"--jobs={job}", "--format=%N").strip()
        nodes = self._run("scontrol", "show", "hostnames", names).split()
        turns = range(1, NODE_GPUS + 1)
        ranks = [node for turn in turns for node in nodes if case.free[node] >= turn * case.gpus]
        return sorted(ranks[: case.pods])

    def _run(self, program, *arguments):
        command = [self._root / "usr/bin" / program, *arguments]
        done = subprocess.run(
            command, env=self._environment, capture_output=True, text=True, timeout=60
        )
        return done.stdout + done.stderr


def _requests(case):
    """salloc's options, with the tightest first. A wider request stands for a wait that ran out.

    A list of features in brackets means that all nodes must share one of them.
    """
    one_rack = case.rack_slice == case.pods or (case.required and case.level == "rack")
    if case.rack_slice > 1 and not one_rack:
        raise CannotExpress("slices need --segment and topology/block, which came after 22.05")
    size = [f"--ntasks={case.pods}", f"--cpus-per-task={case.gpus}"]
    in_a_rack, in_a_block = (
        [*size, f"--constraint=[{'|'.join(dict.fromkeys(map(domain_of, case.free)))}]"]
        for domain_of in (rack_of, block_of)
    )
    if one_rack:
        return [in_a_rack]
    return [in_a_rack, in_a_block] if case.required else [in_a_rack, in_a_block, size]

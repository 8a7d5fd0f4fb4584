"""A node of a local cluster: a real kubelet and containerd, with a power switch and a cable."""

import json
import os
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from harness.cluster import wait_until
from harness.control_plane import API_SERVER, DNS, NETWORK, SWITCH
from harness.images import PAUSE, Image
from harness.isolation import Cgroup, Command, Host, tmpfs
from harness.programs import run

NVIDIA_HANDLER = "nvidia"
"""A runtime handler that adds `Machine.nvidia_smi` to a container, as NVIDIA's adds its own."""

_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}
"""The kubelet would set these for the whole machine, so it is shown copies that are already set."""

# `opt` would make a folder on the machine, and `aufs` would load a kernel module.
_CONTAINERD = """\
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt", "io.containerd.snapshotter.v1.aufs", {more}]
"""
_CRI = """\
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{pause}"
restrict_oom_score_adj = true
disable_apparmor = true
cni.bin_dir = "{plugins}"
cni.conf_dir = "{folder}/cni"
containerd.runtimes.runc.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.{handler}.runtime_type = "io.containerd.runc.v2"
containerd.runtimes.{handler}.base_runtime_spec = "{folder}/nvidia-spec.json"
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "clusterDNS": [DNS],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "volumePluginDir": "/var/lib/kubelet/flexvolume",
    # The nodes share the machine's memory, disk and kernel, which are not theirs to manage.
    "failSwapOn": False,
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "makeIPTablesUtilChains": False,
    "oomScoreAdj": 0,
    "localStorageCapacityIsolation": False,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "10Mi"},
}


def make_disk(folder: Path, path: Sequence[Path], images: Iterable[Image]) -> Path:
    """A `/var/lib` whose containerd has the images unpacked, for all nodes to start from."""
    disk = folder / "lib"
    disk.mkdir(parents=True)
    (folder / "containerd.toml").write_text(_CONTAINERD.format(more='"io.containerd.grpc.v1.cri"'))
    setup = [tmpfs("/run"), _bind(disk, "/var/lib")]
    services = {"containerd": ["containerd", "--config=containerd.toml"]}
    host = Host(folder, ["unshare", "--net"], path, setup, services)
    try:
        ctr = [*host.entered, _find("ctr", path), "--namespace=k8s.io"]
        wait_until(lambda: run(*ctr, "version"), "containerd", despite_errors=True)
        for image in images:
            run(*ctr, "images", "import", image.archive)
    finally:
        host.stop()
    return disk


class Machine:
    """Its disk and its address last across power cuts. Its logs are in `folder`."""

    def __init__(
        self,
        folder: Path,
        number: int,
        control_plane: Host,
        kubeconfig: Path,
        cgroup: Cgroup,
        path: Sequence[Path],
        disk: Path,
    ) -> None:
        self.name = folder.name
        self.folder = folder
        self.nvidia_smi = folder / "nvidia-smi"
        self._number = number
        self._address = f"10.100.{number}.1"
        self._control_plane = control_plane
        self._kubeconfig = kubeconfig
        self._cgroup = cgroup
        self._path = path
        self._host: Host | None = None
        self._is_cut_off = False
        for each in ("cni", "log"):
            (folder / each).mkdir(parents=True)
        shutil.copytree(disk, folder / "lib", symlinks=True, copy_function=_share)
        self._configure()

    def power_on(self) -> None:
        if self._host:
            return
        self._ip(
            f"netns add {self.name}",
            f"link add {self.name} master {SWITCH} up type veth peer name eth0 netns {self.name}",
        )
        network = ["nsenter", f"--net=/run/netns/{self.name}"]
        prefix = [*self._control_plane.entered, *self._cgroup.joined(), *network]
        services: dict[str, Command] = {
            "containerd": ["containerd", "--config=containerd.toml"],
            "kubelet": [
                "kubelet",
                f"--config={self.folder / 'kubelet.json'}",
                f"--kubeconfig={self._kubeconfig}",
                f"--node-ip={self._address}",
            ],
        }
        self._host = Host(self.folder, prefix, self._path, self._setup(), services)

    def power_off(self) -> None:
        """The link goes first, so that peers hear nothing of the connections that end."""
        host, self._host = self._host, None
        if host:
            self._ip(f"link delete {self.name}", f"netns delete {self.name}")
            host.stop()

    def cut_off_kubelet(self) -> None:
        """The kubelet and the API server stop hearing each other. Pods keep their network."""
        self._ip(f"route add blackhole {self._address}")
        self._is_cut_off = True

    def reconnect_kubelet(self) -> None:
        if self._is_cut_off:
            self._ip(f"route delete blackhole {self._address}")
        self._is_cut_off = False

    def _ip(self, *commands: str) -> None:
        for command in commands:
            run(*self._control_plane.entered, "ip", *command.split())

    def _setup(self) -> list[Command]:
        network = [
            f"hostname {self.name}",
            "ip link set lo up",
            f"ip link add pods address 02:00:00:00:01:{self._number:02x} up type bridge",
            "ip link set eth0 master pods up",
            f"ip address add {self._address}/12 dev pods",
            f"ip route add default via {API_SERVER}",
        ]
        shown = {"/var/lib": "lib", "/var/log": "log"}
        shown |= {f"/proc/sys/{name}": _copy_of(name) for name in _SYSCTLS}
        return [
            *map(str.split, network),
            tmpfs("/run"),
            *self._cgroup.mounts(),
            *(_bind(self.folder / name, path) for path, name in shown.items()),
            # The kubelet wants this. It is shared with the node's own containers alone, because
            # `unshare` has made every mount private.
            ["mount", "--make-rshared", "/"],
        ]

    def _configure(self) -> None:
        first, last = (f"10.100.{self._number}.{host}" for host in (10, 250))
        addresses = {
            "type": "host-local",
            "dataDir": "/run/cni-addresses",
            "ranges": [[{"subnet": NETWORK, "rangeStart": first, "rangeEnd": last}]],
        }
        bridge = {"type": "bridge", "bridge": "pods", "ipam": addresses}
        spec = json.loads(run(_find("ctr", self._path), "oci", "spec"))
        spec["mounts"].append(
            {
                "type": "bind",
                "source": str(self.nvidia_smi),
                "destination": "/usr/bin/nvidia-smi",
                "options": ["bind", "ro"],
            }
        )
        plugins = _find("kubelet", self._path).parents[1] / "lib" / "cni"
        cri = _CRI.format(pause=PAUSE, plugins=plugins, folder=self.folder, handler=NVIDIA_HANDLER)
        files = {
            "cni/pods.conflist": json.dumps(
                {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}
            ),
            "containerd.toml": _CONTAINERD.format(more="") + cri,
            "kubelet.json": json.dumps(_KUBELET),
            "nvidia-spec.json": json.dumps(spec),
            **{_copy_of(name): f"{value}\n" for name, value in _SYSCTLS.items()},
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
        self.nvidia_smi.touch(mode=0o755)


def _bind(source: Path, target: str) -> Command:
    return ["mount", "--bind", source, target]


def _copy_of(sysctl: str) -> str:
    return f"sysctl.{sysctl.replace('/', '.')}"


def _find(program: str, path: Iterable[Path]) -> Path:
    return next(folder / program for folder in path if (folder / program).exists())


def _share(source: str, target: str) -> None:
    """Images' files never change, so nodes share them. containerd's databases are copied."""
    (shutil.copy2 if source.endswith(".db") else os.link)(source, target)

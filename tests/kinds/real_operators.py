"""The job kinds' real operators, as processes beside a sandbox. docs/kinds.md describes the folder.

Each runs under its shipped account and role, with its shipped arguments, request rates, CRDs and
webhooks. Three of them listen on every address, with no flag to prevent it, so the whole test run
must be inside a network namespace that has only loopback. `make operators` makes one.
"""

import base64
import json
import runpy
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import yaml
from hall import undescribed
from operators import REPLICA_SPECS

from closeknit.sandbox import free_port
from closeknit.sandbox.processes import LOOPBACK

NAMES = ("jobset", "lws", "trainer", "training-operator", "mpi-operator", "kuberay")

_PEER = Path(__file__).resolve().parents[2] / "benchmarks/peers/kueue_process.py"
_LEFT_OUT = ("Deployment", "Certificate", "Issuer")
_KUBERAY_WEBHOOK_PORT = 9443
_IN_OWN_TMP = 'exec 3<"$1" && mount --bind "$2" /tmp && shift 2 && exec /proc/self/fd/3 "$@"'
"""Each reads its certificate from the same path under /tmp, so each gets a /tmp of its own."""


def is_isolated():
    """Whether this process's network namespace has no route out."""
    return len(Path("/proc/net/route").read_text().splitlines()) <= 1


class RayDashboard(ThreadingHTTPServer):
    """A stand-in for every Ray head's job API. KubeRay reaches it as its HTTP proxy."""

    job_status = "RUNNING"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()
            answer = {"status": self.server.job_status, "stopped": True}
            self.wfile.write(json.dumps(answer).encode())

        do_POST = do_GET

        def log_message(self, *_):
            pass

    def __init__(self):
        super().__init__((LOOPBACK, 0), self.Handler)
        threading.Thread(target=self.serve_forever, daemon=True).start()


class RealOperators:
    """Starts them all. They end with the sandbox."""

    def __init__(self, sandbox, folder):
        self.dashboard = RayDashboard()
        self._sandbox, self._folder = sandbox, Path(folder).resolve()
        self._operators = [_Operator(self._folder, name) for name in NAMES]
        sandbox.apply(crd for each in self._operators for crd in each.crds)
        proxy = f"HTTP_PROXY=http://{LOOPBACK}:{self.dashboard.server_port}"
        self.processes = [each.start(sandbox, proxy) for each in self._operators]
        self._read = dict.fromkeys(self.processes, 0)
        self._await_webhooks()

    def restart(self):
        """`kill -9` them all, and start them again."""
        for process in self.processes:
            process.kill()
            process.start()
        self._await_webhooks()

    def _await_webhooks(self):
        for each in self._operators:
            self._sandbox.wait_until(each.is_serving, f"{each.name} to serve", 180)

    def new_log_lines(self):
        """What they have logged since the last call."""
        lines = []
        for process, read in self._read.items():
            logged = process.output().splitlines()
            self._read[process] = len(logged)
            lines += (f"{process.name}: {line}" for line in logged[read:])
        return lines


class _Operator:
    def __init__(self, folder, name):
        self.name, self._program = name, folder / name
        self._port = _KUBERAY_WEBHOOK_PORT if name == "kuberay" else free_port()
        shipped = yaml.load_all((folder / f"{name}.yaml").read_text(), yaml.CSafeLoader)
        objects = list(filter(None, shipped))
        (deployment,) = (each for each in objects if each["kind"] == "Deployment")
        self._namespace = deployment["metadata"]["namespace"]
        self._pod = deployment["spec"]["template"]["spec"]
        self._hooks = [hook for each in objects for hook in each.get("webhooks", ())]
        self.crds = [undescribed(o) for o in objects if o["kind"] == "CustomResourceDefinition"]
        self._rest = [o for o in objects if o["kind"] not in (*_LEFT_OUT, self.crds[0]["kind"])]
        if name == "training-operator":  # Its MPIJob has the same name as mpi-operator's.
            self.crds = [each for each in self.crds if each["spec"]["names"]["kind"] != "MPIJob"]
        for crd in self.crds:  # Each has one version, so nothing is ever converted.
            crd["spec"].pop("conversion", None)

    def start(self, sandbox, proxy):
        tmp = sandbox.processes.folder / self.name
        self._certify(tmp / "k8s-webhook-server" / "serving-certs")
        sandbox.apply(self._rest)
        account = sandbox.kubeconfig_for(self._pod["serviceAccountName"], self._namespace)
        (tmp / "kubeconfig").write_bytes(account.read_bytes())
        (container,) = self._pod["containers"]
        shipped = (each for each in container.get("env", ()) if "value" in each)
        variables = [f"{each['name']}={each['value']}" for each in shipped]
        variables += ["KUBECONFIG=/tmp/kubeconfig", "TMPDIR=/tmp", "GOGC=100", proxy]
        own_tmp = ["unshare", "--mount", "sh", "-c", _IN_OWN_TMP, "sh", self._program, tmp]
        flags = [*container.get("args", ()), *self._flags(tmp)]
        return sandbox.processes.spawn(self.name, ["env", *variables, *own_tmp, *flags])

    def is_serving(self):
        with socket.socket() as probe:
            return not self._hooks or probe.connect_ex((LOOPBACK, self._port)) == 0

    def _certify(self, folder):
        """Gives it a certificate, and points its webhooks at loopback."""
        if not self._hooks:
            folder.mkdir(parents=True)
            return
        service = self._hooks[0]["clientConfig"]["service"]
        make = runpy.run_path(str(_PEER))["certificate"]
        public, private = make(f"{service['name']}.{service['namespace']}.svc", f"{self.name}-ca")
        folder.mkdir(parents=True)
        (folder / "tls.crt").write_bytes(public)
        (folder / "tls.key").write_bytes(private)
        # The training operator would replace a stored certificate that is not valid.
        for secret in (each for each in self._rest if each["kind"] == "Secret"):
            secret["stringData"] = dict.fromkeys(("ca.crt", "tls.crt"), public.decode())
            secret["stringData"] |= dict.fromkeys(("ca.key", "tls.key"), private.decode())
        for hook in self._hooks:
            url = f"https://{LOOPBACK}:{self._port}{hook['clientConfig']['service']['path']}"
            hook["clientConfig"] = {"url": url, "caBundle": base64.b64encode(public).decode()}

    def _flags(self, tmp):
        """These follow the shipped ones, and so override them."""
        no_probes = "--health-probe-bind-address=0"
        if self.name == "mpi-operator":
            return []
        if self.name == "kuberay":
            return [no_probes, "--metrics-addr=0", "--enable-leader-election=false"]
        if self.name == "training-operator":
            port = f"--webhook-server-port={self._port}"
            schemes = (f"--enable-scheme={kind}" for kind in REPLICA_SPECS)
            return [no_probes, "--metrics-bind-address=0", port, *schemes]
        maps = (each["data"] for each in self._rest if each["kind"] == "ConfigMap")
        text = next(filter(None, (each.get("controller_manager_config.yaml") for each in maps)))
        config = yaml.safe_load(text)
        config["health"] = {"healthProbeBindAddress": "0"}
        config["metrics"] = {"bindAddress": "0"}
        config["webhook"] = {"host": LOOPBACK, "port": self._port}
        config["leaderElection"]["leaderElect"] = False
        config["certManagement" if self.name == "trainer" else "internalCertManagement"] = {
            "enable": False
        }
        (tmp / "config.json").write_text(json.dumps(config))
        return ["--config=/tmp/config.json"]

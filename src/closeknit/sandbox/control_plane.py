"""Starts etcd, kube-apiserver, kube-controller-manager and kube-scheduler."""

import base64
import json
import secrets
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection
from ipaddress import ip_address
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from closeknit.sandbox.errors import SandboxError
from closeknit.sandbox.processes import LOOPBACK, Process, ProcessGroup, free_port

# No node lifecycle controller: it would mark nodes that send no heartbeat as NotReady. The taint
# eviction controller needs the index of pods by node that the daemonset controller registers.
_CONTROLLERS = (
    "clusterrole-aggregation",
    "cronjob",
    "daemonset",
    "deployment",
    "disruption",
    "garbagecollector",
    "job",
    "namespace",
    "podgc",
    "replicaset",
    "resourceclaim-controller",
    "resourcequota",
    "statefulset",
    "taint-eviction-controller",
    "ttl-after-finished",
)


class ControlPlane:
    """The ports, credentials and command lines of one sandbox's control plane."""

    def __init__(self, binaries: Path, group: ProcessGroup) -> None:
        self._binaries = binaries
        self._group = group
        self._etcd_port = free_port()
        self._etcd_url = f"http://{LOOPBACK}:{self._etcd_port}"
        self.port = free_port()
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.token = secrets.token_hex(16)
        self.certificate = group.folder / "apiserver.crt"

    def write_kubeconfig(self, path: Path, token: str, namespace: str = "default") -> None:
        name = "closeknit-sandbox"
        authority = base64.b64encode(self.certificate.read_bytes()).decode()
        cluster = {"server": self.url, "certificate-authority-data": authority}
        context = {"cluster": name, "user": name, "namespace": namespace}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": name,
            "clusters": [{"name": name, "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": name, "context": context}],
        }
        path.touch(mode=0o600)
        path.write_text(json.dumps(config, indent=2))

    def start_etcd(self) -> Process:
        peer = f"http://{LOOPBACK}:{free_port()}"
        return self._spawn(
            "etcd",
            "--data-dir=etcd",
            f"--listen-client-urls={self._etcd_url}",
            f"--advertise-client-urls={self._etcd_url}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )

    def start_api_server(self) -> Process:
        folder = self._group.folder
        (folder / "tokens.csv").write_text(f"{self.token},admin,admin,system:masters\n")
        _write_key(folder / "accounts.key")
        _write_certificate(self.certificate)
        return self.add_api_server(self.port)

    def add_api_server(self, port: int, *flags: str) -> Process:
        return self._spawn(
            "kube-apiserver",
            f"--etcd-servers={self._etcd_url}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={port}",
            f"--cert-dir={self._group.folder}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=RBAC",
            f"--service-account-issuer={self.url}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--disable-admission-plugins=TaintNodesByCondition,ServiceAccount",
            *flags,
        )

    def compact(self, revision: int) -> None:
        """Have etcd forget what came before, as the API server has it do every five minutes."""
        with closing(HTTPConnection(LOOPBACK, self._etcd_port, timeout=60)) as link:
            link.request("POST", "/v3/kv/compaction", json.dumps({"revision": revision}))
            reply = link.getresponse()
            if reply.status != 200 and b"has been compacted" not in (cause := reply.read()):
                raise SandboxError(f"etcd did not compact: {cause!r}")

    def start_controller_manager(self) -> Process:
        return self._spawn_client(
            "kube-controller-manager", f"--controllers={','.join(_CONTROLLERS)}"
        )

    def start_scheduler(self) -> Process:
        return self._spawn_client("kube-scheduler")

    def _spawn_client(self, program: str, *flags: str) -> Process:
        return self._spawn(
            program,
            f"--kubeconfig={self._group.kubeconfig}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
            *flags,
        )

    def _spawn(self, program: str, *flags: str) -> Process:
        return self._group.spawn(program, [str(self._binaries / program), *flags])


def _write_key(path: Path) -> ec.EllipticCurvePrivateKey:
    key = ec.generate_private_key(ec.SECP256R1())
    pem = key.private_bytes(Encoding.PEM, PrivateFormat.TraditionalOpenSSL, NoEncryption())
    path.write_bytes(pem)
    return key


def _write_certificate(path: Path) -> None:
    """A self-signed certificate for the API server, with its key beside it.

    The API server would make one with an RSA key, which makes each new connection much dearer.
    """
    key, now = _write_key(path.with_suffix(".key")), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "closeknit sandbox")])
    hosts = [x509.IPAddress(ip_address(LOOPBACK)), x509.DNSName("localhost")]
    certificate = (
        x509.CertificateBuilder(name, name, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))
        .add_extension(x509.SubjectAlternativeName(hosts), critical=False)
        .sign(key, SHA256())
    )
    path.write_bytes(certificate.public_bytes(Encoding.PEM))

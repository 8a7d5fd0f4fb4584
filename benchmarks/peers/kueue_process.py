"""A real Kueue on a sandbox, from a binary and a checkout that you supply.

    with Sandbox() as sandbox, Peer(sandbox, binary, checkout) as kueue:
        print(kueue.pid)

The CRDs, webhooks and configuration are read from the checkout, and changed only to listen on
loopback and to allow 1,000 requests a second. Feature gates are the defaults, except that the
visibility server is off: it keeps its certificate at a fixed path under the root folder.
"""

import base64
import ipaddress
import json
from contextlib import closing
from datetime import UTC, datetime, timedelta
from http.client import HTTPConnection, HTTPException
from pathlib import Path

import yaml
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from closeknit.sandbox import ApiError, SandboxError, free_port, objects
from closeknit.sandbox.processes import LOOPBACK

NAMESPACE = "kueue-system"
REQUESTS_A_SECOND = 1000
_START_TIMEOUT = 180.0


class Peer:
    """Give it a sandbox that has no Kueue CRDs yet. It can be stopped and started again.

    `settings` are further fields of Kueue's Configuration.
    """

    def __init__(self, sandbox, binary, checkout, settings=()):
        self._sandbox = sandbox
        self._settings = settings
        self._binary = Path(binary).resolve()
        self._components = Path(checkout).resolve() / "config" / "components"
        if not self._binary.is_file():
            raise SandboxError(f"there is no Kueue binary at {binary}")
        if not (self._components / "crd" / "bases").is_dir():
            raise SandboxError(f"{checkout} is not a Kueue checkout: it has no CRDs under config")
        self._health_port, self._webhook_port = free_port(), free_port()
        self._folder = sandbox.processes.folder / f"kueue-{self._health_port}"
        self.process = None

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.stop()

    @property
    def pid(self):
        return self.process.pid if self.process else None

    def start(self):
        """Returns once Kueue leads, its controllers run and the API server reaches its webhooks."""
        if self.process is None:
            self._install()
        self._sandbox.apply(self._crds(), self._webhooks())
        if self.process is None:
            self.process = self._sandbox.processes.spawn(self._folder.name, self._command())
        else:
            self.process.start()
        self._wait()
        return self

    def stop(self, *, keep_webhooks=False):
        """SIGTERM, on which it gives up its lease. The CRDs and their objects stay."""
        if self.pid:
            self.process.terminate(60)
        for hooks in () if keep_webhooks else self._webhooks():
            if self._sandbox.find(hooks["kind"], hooks["metadata"]["name"]):
                self._sandbox.delete(hooks["kind"], hooks["metadata"]["name"])

    def _install(self):
        public, private = certificate(f"kueue-webhook-service.{NAMESPACE}.svc", "kueue-ca")
        self._folder.mkdir()
        (self._folder / "tls.crt").write_bytes(public)
        (self._folder / "tls.key").write_bytes(private)
        self._bundle = base64.b64encode(public).decode()
        # Kueue keeps a stored certificate that is valid; one of its own would not name loopback.
        data = dict.fromkeys(("ca.crt", "tls.crt"), public.decode())
        data |= dict.fromkeys(("ca.key", "tls.key"), private.decode())
        secret = {"name": "kueue-webhook-server-cert", "namespace": NAMESPACE}
        self._sandbox.apply(
            {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
            {"apiVersion": "v1", "kind": "Secret", "metadata": secret, "stringData": data},
        )
        self._sandbox.has_crds = True

    def _crds(self):
        folder = self._components / "crd"
        patches = [_load(folder / each["path"])[0] for each in _kustomization(folder)["patches"]]
        conversions = {each["metadata"]["name"]: each["spec"]["conversion"] for each in patches}
        crds = [_load(path)[0] for path in sorted((folder / "bases").glob("*.yaml"))]
        for crd in crds:
            if conversion := conversions.get(crd["metadata"]["name"]):
                self._point_here(conversion["webhook"])
                crd["spec"]["conversion"] = conversion
        return crds

    def _webhooks(self):
        configurations = _load(self._components / "webhook" / "manifests.yaml")
        for configuration in configurations:
            configuration["metadata"]["name"] = f"kueue-{configuration['metadata']['name']}"
            for hook in configuration["webhooks"]:
                self._point_here(hook)
        return configurations

    def _point_here(self, hook):
        path = hook["clientConfig"]["service"]["path"]
        url = f"https://{LOOPBACK}:{self._webhook_port}{path}"
        hook["clientConfig"] = {"url": url, "caBundle": self._bundle}

    def _command(self):
        (config,) = _load(self._components / "manager" / "controller_manager_config.yaml")
        config["namespace"] = config["leaderElection"]["resourceNamespace"] = NAMESPACE
        config["health"] = {"healthProbeBindAddress": f"{LOOPBACK}:{self._health_port}"}
        config["metrics"] = {"bindAddress": "0"}
        config.pop("pprofBindAddress", None)
        config["webhook"] = {
            "host": LOOPBACK,
            "port": self._webhook_port,
            "certDir": str(self._folder),
        }
        config["clientConnection"] = {"qps": REQUESTS_A_SECOND, "burst": 2 * REQUESTS_A_SECOND}
        config["featureGates"] = {"VisibilityOnDemand": False}
        config.update(self._settings)
        path = self._folder / "config.json"
        path.write_text(json.dumps(config))
        flags = (f"--config={path}", f"--kubeconfig={self._sandbox.kubeconfig}")
        # The sandbox's GOGC would make Kueue's memory look larger than it is.
        return ["env", "-u", "GOGC", str(self._binary), *flags]

    def _wait(self):
        sandbox, name = self._sandbox, "kueue-is-serving"
        sandbox.wait_until(self._is_ready, "Kueue to be ready", _START_TIMEOUT)

        def accepted():
            try:
                return sandbox.create(objects.kueue("ClusterQueue", name, spec={}))
            except ApiError as error:
                if error.status != 500:  # The webhook has not been reached yet.
                    raise

        sandbox.wait_until(accepted, "Kueue's webhooks", _START_TIMEOUT)
        # Only the leader writes a status.
        sandbox.wait_until(
            lambda: sandbox.get("ClusterQueue", name).get("status", {}).get("conditions"),
            "Kueue to lead",
            _START_TIMEOUT,
        )
        sandbox.delete("ClusterQueue", name)
        sandbox.wait_until(lambda: not sandbox.find("ClusterQueue", name), "Kueue's finalizer")

    def _is_ready(self):
        try:
            with closing(HTTPConnection(LOOPBACK, self._health_port, timeout=10)) as link:
                link.request("GET", "/readyz")
                return link.getresponse().status == 200
        except (OSError, HTTPException):
            return False


def _load(path):
    return list(filter(None, yaml.load_all(path.read_text(), yaml.CSafeLoader)))


def _kustomization(folder):
    return _load(folder / "kustomization.yaml")[0]


def certificate(service, authority):
    """A self-signed certificate for loopback and a Service, and the RSA key that Kueue expects."""
    key = rsa.generate_private_key(65537, 2048)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, authority)])
    names = [
        x509.DNSName(service),
        x509.DNSName(authority),
        x509.IPAddress(ipaddress.ip_address(LOOPBACK)),
    ]
    now = datetime.now(UTC)
    signed = (
        x509.CertificateBuilder(subject, subject, key.public_key(), x509.random_serial_number())
        .not_valid_before(now - timedelta(days=1))
        .not_valid_after(now + timedelta(days=3650))
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=True, path_length=None), critical=True)
        .sign(key, hashes.SHA256())
    )
    pem = serialization.Encoding.PEM
    private = key.private_bytes(
        pem, serialization.PrivateFormat.TraditionalOpenSSL, serialization.NoEncryption()
    )
    return signed.public_bytes(pem), private

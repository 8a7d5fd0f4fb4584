"""A local cluster's control plane, DNS and network. It has no route to anywhere else.

Unlike the sandbox's, it runs every controller and admission plugin with their default timing,
and each component has its usual identity and rights.
"""

import json
import secrets
from collections.abc import Iterable
from pathlib import Path

from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec

from harness.isolation import Command, Host, tmpfs

# Nodes, pods and Services share one flat network, with no kube-proxy. The API server and the DNS
# server have their Services' own addresses, and the API server sends webhook calls to endpoints.
NETWORK = "10.96.0.0/12"
API_SERVER = "10.96.0.1"
DNS = "10.96.0.10"
SWITCH = "switch"

_COREFILE = """\
.:53 {
    kubernetes cluster.local in-addr.arpa {
        kubeconfig admin.kubeconfig local
    }
}
"""


def kubeconfig_of(folder: Path, user: str) -> Path:
    """The user is `admin`, or the name of a node or a component."""
    return folder / f"{user}.kubeconfig"


def start(folder: Path, prefix: Command, path: Iterable[Path], nodes: Iterable[str]) -> Host:
    _write_credentials(folder, nodes)
    (folder / "Corefile").write_text(_COREFILE)
    network = [
        "ip link set lo up",
        # A bridge's own address would otherwise change as its ports come and go.
        f"ip link add {SWITCH} address 02:00:00:00:00:01 up type bridge",
        f"ip address add {API_SERVER}/12 dev {SWITCH}",
        f"ip address add {DNS}/12 dev {SWITCH}",
    ]
    setup = [tmpfs("/run"), *map(str.split, network)]
    return Host(folder, [*prefix, "unshare", "--net"], path, setup, _services(folder))


def _services(folder: Path) -> dict[str, Command]:
    def component(name: str, *flags: str) -> Command:
        kubeconfig = f"--kubeconfig={kubeconfig_of(folder, name)}"
        return [name, kubeconfig, "--leader-elect=false", "--secure-port=0", *flags]

    return {
        "etcd": ["etcd", "--data-dir=etcd", "--unsafe-no-fsync"],
        "kube-apiserver": [
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--advertise-address={API_SERVER}",
            "--secure-port=443",
            f"--cert-dir={folder}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--enable-aggregator-routing",
            "--token-auth-file=tokens.csv",
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction",
            f"--service-account-issuer=https://{API_SERVER}",
            "--service-account-key-file=accounts.key",
            "--service-account-signing-key-file=accounts.key",
            "--kubelet-preferred-address-types=InternalIP",
        ],
        "kube-controller-manager": component(
            "kube-controller-manager",
            "--use-service-account-credentials",
            "--service-account-private-key-file=accounts.key",
            "--root-ca-file=apiserver.crt",
            f"--flex-volume-plugin-dir={folder / 'flexvolume'}",
        ),
        "kube-scheduler": component("kube-scheduler"),
        "coredns": ["coredns", "-conf", "Corefile"],
    }


def _write_credentials(folder: Path, nodes: Iterable[str]) -> None:
    identities = {
        "admin": ("admin", "system:masters"),
        **{
            name: (f"system:{name}", "system:components")
            for name in ("kube-controller-manager", "kube-scheduler")
        },
        **{name: (f"system:node:{name}", "system:nodes") for name in nodes},
    }
    # The API server signs its own certificate.
    cluster = {
        "server": f"https://{API_SERVER}",
        "certificate-authority": str(folder / "apiserver.crt"),
    }
    lines = []
    for name, (user, group) in identities.items():
        token = secrets.token_hex(16)
        lines.append(f"{token},{user},{name},{group}\n")
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [{"name": "local", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": name}}],
        }
        kubeconfig_of(folder, name).write_text(json.dumps(config))
    (folder / "tokens.csv").write_text("".join(lines))
    (folder / "accounts.key").write_bytes(
        ec.generate_private_key(ec.SECP256R1()).private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.TraditionalOpenSSL,
            serialization.NoEncryption(),
        )
    )

"""The pieces that the installation's objects are made of."""

from closeknit.manifests.crds import Manifest
from closeknit.manifests.webhooks import NAME, NAMESPACE

_RBAC = "rbac.authorization.k8s.io"
_CLUSTER_SCOPED = ("Cluster", "Namespace", "PriorityClass", "ValidatingAdmissionPolicy")


def labels(name: str = NAME) -> dict[str, str]:
    return {"app.kubernetes.io/name": name}


def manifest(
    api_version: str, kind: str, name: str = NAME, namespace: str = NAMESPACE, **fields: object
) -> Manifest:
    scope = {} if kind.startswith(_CLUSTER_SCOPED) else {"namespace": namespace}
    metadata = {"name": name, **scope, "labels": labels(name)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def grant(
    kind: str, rules: list[Manifest], account: str = NAME, namespace: str = NAMESPACE
) -> list[Manifest]:
    """A Role or ClusterRole and its binding, both named after the account."""
    return [
        manifest(f"{_RBAC}/v1", kind, account, namespace, rules=rules),
        manifest(
            f"{_RBAC}/v1",
            f"{kind}Binding",
            account,
            namespace,
            roleRef={"apiGroup": _RBAC, "kind": kind, "name": account},
            subjects=[{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
        ),
    ]


def rule(group: str, resources: list[str], verbs: str, name: str = "") -> Manifest:
    found = {"apiGroups": [group], "resources": resources, "verbs": verbs.split()}
    return found | ({"resourceNames": [name]} if name else {})

"""Helpers that build the installation's manifests, RBAC rules and admission policies."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from closeknit.apis.kinds import Kind, in_house
from closeknit.apis.meta import Object
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import NAME, NAMESPACE

RBAC = "rbac.authorization.k8s.io"
_ADMISSION = "admissionregistration.k8s.io/v1"
_CLUSTER_SCOPED = ("Cluster", "Mutating", "Namespace", "PriorityClass", "ValidatingAdmission")


def labels(name: str = NAME) -> dict[str, str]:
    return {"app.kubernetes.io/name": name}


def selecting(name: str = NAME) -> dict[str, str]:
    """The query for a list of what has those `labels`."""
    return {"labelSelector": ",".join(map("=".join, labels(name).items()))}


def locked_down(*capabilities: str) -> Manifest:
    """A container's securityContext, with no privilege but these capabilities."""
    kept = {"drop": ["ALL"]} | ({"add": list(capabilities)} if capabilities else {})
    return {"allowPrivilegeEscalation": False, "readOnlyRootFilesystem": True, "capabilities": kept}


def manifest(
    api_version: str, kind: str, name: str = NAME, namespace: str = NAMESPACE, **fields: object
) -> Manifest:
    scope = {} if kind.startswith(_CLUSTER_SCOPED) else {"namespace": namespace}
    metadata = {"name": name, **scope, "labels": labels(name)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def collection_of(obj: Manifest) -> str:
    """The REST path of a manifest's collection. Every installed kind has a regular plural."""
    kind, version = obj["kind"].lower(), obj["apiVersion"]
    plural = f"{kind[:-1]}ies" if kind.endswith("y") else kind + "e" * kind.endswith("s") + "s"
    scope = f"namespaces/{namespace}/" if (namespace := obj["metadata"].get("namespace")) else ""
    return f"/{'apis' if '/' in version else 'api'}/{version}/{scope}{plural}"


def path_of(obj: Manifest) -> str:
    return f"{collection_of(obj)}/{obj['metadata']['name']}"


def moved(obj: Manifest, namespace: str) -> Manifest:
    """The manifest moved from the default namespace to the controller's own."""

    def home(named: Manifest) -> Manifest:
        return named | {"namespace": namespace} if named.get("namespace") == NAMESPACE else named

    subjects = {"subjects": list(map(home, obj["subjects"]))} if "subjects" in obj else {}
    return obj | {"metadata": home(obj["metadata"]), **subjects}


def account(namespace: str, name: str = NAME) -> str:
    """A ServiceAccount's user name."""
    return f"system:serviceaccount:{namespace}:{name}"


def grant(
    kind: str, rules: list[Manifest], name: str = NAME, namespace: str = NAMESPACE
) -> list[Manifest]:
    """A Role or ClusterRole and its binding, both named after the account."""
    role = {"apiGroup": RBAC, "kind": kind, "name": name}
    subject = {"kind": "ServiceAccount", "name": name, "namespace": NAMESPACE}
    return [
        manifest(f"{RBAC}/v1", kind, name, namespace, rules=rules),
        manifest(f"{RBAC}/v1", f"{kind}Binding", name, namespace, roleRef=role, subjects=[subject]),
    ]


def rule(group: str, resources: list[str], verbs: str, names: str = "") -> Manifest:
    found = {"apiGroups": [group], "resources": resources, "verbs": verbs.split()}
    return found | ({"resourceNames": names.split()} if names else {})


def rules_for(covered: Iterable[Kind[Object]], verbs: str, suffix: str = "") -> list[Manifest]:
    by_group = defaultdict(list)
    for kind in covered:
        # The chart gives each in-house kind a rule of its own.
        by_group[kind.group, kind in in_house() and kind].append(kind.plural + suffix)
    return [rule(group, resources, verbs) for (group, _), resources in by_group.items()]


def admission_policy(
    name: str,
    rules: list[Manifest],
    checks: Mapping[str, str],
    condition: str = "",
    variables: Mapping[str, str] | None = None,
    **selectors: Manifest | str,
) -> list[Manifest]:
    """A policy and its binding. `checks` maps each refusal to the CEL that must hold."""
    spec: Manifest = {
        "failurePolicy": "Fail",
        "matchConstraints": {"resourceRules": rules, **selectors},
        "validations": [
            {"expression": expression, "message": message, "reason": "Forbidden"}
            for message, expression in checks.items()
        ],
    }
    if condition:
        spec["matchConditions"] = [{"name": "concerned", "expression": condition}]
    if variables:
        spec["variables"] = [{"name": key, "expression": text} for key, text in variables.items()]
    binding = {"policyName": name, "validationActions": ["Deny"]}
    return [
        manifest(_ADMISSION, "ValidatingAdmissionPolicy", name, spec=spec),
        manifest(_ADMISSION, "ValidatingAdmissionPolicyBinding", name, spec=binding),
    ]

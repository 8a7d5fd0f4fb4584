"""The webhook configuration, for the installation and for the controller that keeps it current.

It selects as little as it can. While the controller is down, only two things are refused:
creating a job that opts in, and resuming one.
"""

import json
from collections.abc import Collection, Iterable

from closeknit.manifests import kinds, names
from closeknit.manifests.crds import Manifest
from closeknit.manifests.jobs import ADAPTERS
from closeknit.manifests.kinds import Kind
from closeknit.manifests.wire import Object

NAME = "closeknit"
"""Of the configuration, the Service, the account and the field manager."""
NAMESPACE = "closeknit-system"
NAMESPACE_VARIABLE = "CLOSEKNIT_NAMESPACE"
SECRET = "closeknit-webhook"
WEBHOOK_PORT = 9443
PROBE = f"{names.OURS}probe"

CONFIGURATION_KINDS = tuple(kind for kind in kinds.CONFIGURATION if kind.custom)

_NOT_DELETED = "!has(object.metadata.deletionTimestamp)"
_SUSPENDED = "(has({0}.spec.suspend) && {0}.spec.suspend)"
_NEW_OR_RESUMED = (
    f"oldObject == null || ({_SUSPENDED.format('oldObject')} && !{_SUSPENDED.format('object')})"
)
_NAMES_A_POLICY = f"object.metadata.?annotations[?'{names.TOPOLOGY_POLICY}'].orValue('') != ''"
_EDITED = (
    f"oldObject != null && {_NOT_DELETED} && "
    "(object.spec != oldObject.spec || "
    + " || ".join(
        f"object.metadata.?{part}.orValue({{}}) != oldObject.metadata.?{part}.orValue({{}})"
        for part in ("labels", "annotations")
    )
    + ")"
)


def service_target(namespace: str) -> Manifest:
    return {"service": {"name": NAME, "namespace": namespace, "port": 443}}


def webhook_configuration(
    target: Manifest, user: str, default_namespaces: Collection[str] = ()
) -> Manifest:
    """`target` is a clientConfig without its path. `user` is who the controller signs in as."""
    jobs = _rules(adapter.kind for adapter in ADAPTERS)
    # A user may share the controller's identity, as on a laptop, but not its field manager.
    theirs = (
        f"!(request.userInfo.username == {json.dumps(user, ensure_ascii=False)} && "
        f"request.options.?fieldManager.orValue('') == '{NAME}')"
    )
    labelled = _selector(names.QUEUE, "Exists")
    webhooks = [
        _webhook(target, "jobs", jobs, [theirs, _NEW_OR_RESUMED], "Fail")
        | {"objectSelector": labelled},
        _webhook(target, "policy-jobs", jobs, [_NAMES_A_POLICY, theirs, _NEW_OR_RESUMED], "Fail")
        | {"objectSelector": _selector(names.QUEUE, "DoesNotExist")},
        _webhook(target, "job-edits", jobs, [theirs, _EDITED], "Ignore")
        | {"objectSelector": labelled},
        _webhook(target, "config", _rules(CONFIGURATION_KINDS), [_NOT_DELETED], "Ignore"),
        _webhook(target, "probe", _rules([kinds.WORKLOAD]), [], "Ignore")
        | {"objectSelector": _selector(PROBE, "Exists")},
    ]
    if default_namespaces:
        chosen = _selector("kubernetes.io/metadata.name", "In", sorted(default_namespaces))
        webhooks.append(
            _webhook(target, "default", jobs, [theirs, _NEW_OR_RESUMED], "Fail")
            | {"objectSelector": _selector(names.QUEUE, "DoesNotExist")}
            | {"namespaceSelector": chosen}
        )
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": NAME},
        "webhooks": webhooks,
    }


def _webhook(
    target: Manifest, name: str, rules: list[Manifest], conditions: list[str], on_failure: str
) -> Manifest:
    if "url" in target:
        config = target | {"url": f"{target['url']}/{name}"}
    else:
        config = target | {"service": target["service"] | {"path": f"/{name}"}}
    return {
        "name": f"{name}.{kinds.OUR_GROUP}",
        "admissionReviewVersions": ["v1"],
        "clientConfig": config,
        "rules": rules,
        "matchConditions": [
            {"name": f"condition-{number}", "expression": expression}
            for number, expression in enumerate(conditions, 1)
        ],
        "failurePolicy": on_failure,
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 10 if on_failure == "Fail" else 5,
    }


def _rules(covered: Iterable[Kind[Object]]) -> list[Manifest]:
    return [
        {
            "apiGroups": [kind.group],
            "apiVersions": [kind.versions[0]],
            "resources": [kind.plural],
            "operations": ["CREATE", "UPDATE"],
        }
        for kind in covered
    ]


def _selector(key: str, operator: str, values: list[str] | None = None) -> Manifest:
    requirement = {"key": key, "operator": operator, **({"values": values} if values else {})}
    return {"matchExpressions": [requirement]}

"""ClusterRoles for users. None is bound, but the first aggregates into view, edit and admin."""

from closeknit.apis import keys, kinds
from closeknit.install.builders import RBAC, manifest, rule, rules_for
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import NAME

_READ = "get list watch"
_WRITE = f"{_READ} create update patch delete deletecollection"
_USER, _ADMIN = (f"{keys.OURS}aggregate-to-batch-{who}" for who in ("user", "admin"))
_BUILT_IN = [f"{RBAC}/aggregate-to-{role}" for role in ("view", "edit", "admin")]


def user_roles() -> list[Manifest]:
    custom = [kind for kind in kinds.KINDS if kind.custom]
    namespaced = [kind for kind in custom if kind.namespaced]
    in_house = rule("admissionregistration.k8s.io", ["mutatingwebhookconfigurations"], "get", NAME)
    return [
        # To write a LocalQueue or a Workload is to hand out quota, so no namespace's admin may.
        _role("queue-viewer", rules_for(namespaced, _READ), _USER, *_BUILT_IN),
        _role("job-editor", rules_for(kinds.job_kinds(), _WRITE), _USER, _ADMIN),
        _role("queue-editor", rules_for(custom, _WRITE), _ADMIN),
        _role("reader", [*rules_for((*kinds.KINDS, *kinds.in_house()), "list watch"), in_house]),
        _aggregate("batch-user", _USER),
        _aggregate("batch-admin", _ADMIN),
    ]


def _role(name: str, rules: list[Manifest], *joins: str) -> Manifest:
    role = manifest(f"{RBAC}/v1", "ClusterRole", f"{NAME}-{name}", rules=rules)
    role["metadata"]["labels"] |= dict.fromkeys(joins, "true")
    return role


def _aggregate(name: str, label: str) -> Manifest:
    chosen = {"clusterRoleSelectors": [{"matchLabels": {label: "true"}}]}
    return manifest(f"{RBAC}/v1", "ClusterRole", f"{NAME}-{name}", aggregationRule=chosen)

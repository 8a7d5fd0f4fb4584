"""The webhook configuration, for the installation and for the controller that keeps it current.

It selects as little as it can. While the controller is down, only two things are refused:
creating a job or a pod that opts in, and resuming a job.
"""

import json
from collections.abc import Collection, Iterable, Sequence

import msgspec

from closeknit.apis import keys, kinds, volcano
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object
from closeknit.install import cel
from closeknit.install.crds import Manifest
from closeknit.jobs.membership import PLUGIN
from closeknit.jobs.pod_owners import POD_NAME, SET_NAME
from closeknit.model import Selector

NAME = "closeknit"
"""The name of the configuration, the Service, the account and the field manager."""
NAMESPACE = keys.HOME
NAMESPACE_VARIABLE = "CLOSEKNIT_NAMESPACE"
JOB_KINDS_VARIABLE = "CLOSEKNIT_JOB_KINDS"
SECRET = "closeknit-webhook"
WEBHOOK_PORT = 9443
CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
PROBE = f"{keys.OURS}probe"

DEFAULT_HOOK, MANAGED_HOOK = "default", "unqueued-jobs"
JOB_KINDS = f"{keys.OURS}job-kinds"
"""The configuration's annotation that tells `plan` and `uninstall` of the in-house kinds."""

_CHECKED = tuple(kind for kind in kinds.CONFIGURATION if kind.custom)

_NOT_DELETED = "!has(object.metadata.deletionTimestamp)"
_NAMES_A_POLICY = f"{cel.annotation('object', keys.TOPOLOGY_POLICY)} != ''"
_EDITED = (
    f"oldObject != null && {_NOT_DELETED} && "
    "(object.spec != oldObject.spec || "
    + " || ".join(
        f"object.metadata.?{part}.orValue({{}}) != oldObject.metadata.?{part}.orValue({{}})"
        for part in ("labels", "annotations")
    )
    + ")"
)

_NOT_ADMITTED = f"!object.metadata.?annotations[?'{keys.WORKLOAD}'].hasValue()"
_QUEUE = cel.label("{0}", keys.QUEUE)
_NEW_OR_MOVED = f"oldObject == null || {_QUEUE.format('oldObject')} != {_QUEUE.format('object')}"

OWN_LABEL = (
    f"!has(object.metadata.ownerReferences) && {_QUEUE.format('object')} != '' && "
    f"!{cel.has_any('object', 'labels', [keys.PREBUILT])} && "
    f"!{cel.has_any('object', 'annotations', [keys.PREBUILT])}"
)
"""CEL for an object that names a queue and no Workload, and has no owner to inherit that from."""
_JOB_TEMPLATE = "object.spec.jobTemplate"
_JOBS_NAME_ONE = f"'{keys.QUEUE}' in {_JOB_TEMPLATE}.?metadata.?labels.orValue({{}})"
_JOBS_NAME_NONE = (
    f"!({_JOBS_NAME_ONE}) && "
    f"!{json.dumps([keys.POD_GROUP, keys.COSCHEDULING])}.exists(key, key in "
    f"{_JOB_TEMPLATE}.spec.template.?metadata.?labels.orValue({{}}))"
)
_WRITTEN = "oldObject == null || object.spec != oldObject.spec"

_NO_VOLCANO_JOB = f"{cel.label('object', volcano.JOB_NAME)} == ''"
"""CEL for a pod that no Volcano Job made. The pods of one opt in only with their Job."""

CRON_HOOKS = ("queued-cron-jobs", "default-cron-jobs")
"""The webhooks that record who made a CronJob whose Jobs will be queued."""
POD_HOOKS = {
    "pods": (keys.QUEUE, f"!{cel.owned_by(kinds.QUEUED_WHOLE)}"),
    "coscheduled-pods": (keys.COSCHEDULING, "true"),
    "kueue-group-pods": (keys.POD_GROUP, "true"),
    "kueue-set-pods": (
        POD_NAME,
        f"object.metadata.?annotations[?'{keys.GATED_FOR}'].hasValue() && "
        f"{_QUEUE.format('object')} == ''",
    ),
    "volcano-job-pods": (volcano.TAKEN_JOB, "true"),
    "volcano-group-pods": (
        keys.QUEUE,
        f"{cel.annotation('object', volcano.GROUP_NAME)} != '' && {_NO_VOLCANO_JOB}",
    ),
    "native-group-pods": (None, "has(object.spec.schedulingGroup)"),
}
"""The ways in which a pod opts in: a label, and a further condition."""
VOLCANO_JOB_HOOKS = ("volcano-jobs", "volcano-job-edits", "volcano-namespace-jobs")
VOLCANO_POD_HOOK = "volcano-namespace-pods"


def in_house_json() -> str:
    """The in-house kinds' descriptions, as the installation hands them to the controller."""
    specs = [kind.description for kind in kinds.in_house()]
    return msgspec.json.encode(specs, order="sorted").decode()


def service_target(namespace: str) -> Manifest:
    return {"service": {"name": NAME, "namespace": namespace, "port": 443}}


def client_config(target: Manifest, path: str) -> Manifest:
    if "url" in target:
        return target | {"url": f"{target['url']}/{path}"}
    return target | {"service": target["service"] | {"path": f"/{path}"}}


def not_ours(user: str) -> str:
    """CEL for a request that is not the controller's.

    A user may share the controller's identity, as on a laptop, but not its field manager.
    """
    return (
        f"!(request.userInfo.username == {json.dumps(user, ensure_ascii=False)} && "
        f"request.options.?fieldManager.orValue('') == '{NAME}')"
    )


def webhook_configuration(
    target: Manifest,
    user: str,
    default_namespaces: Collection[str] = (),
    native: bool = False,
    spared: Sequence[str] = (),
    managed: Selector | None = None,
) -> Manifest:
    """The MutatingWebhookConfiguration.

    `target` is a clientConfig without its path. `user` is who the controller signs in as.

    `native` says that the cluster has Kubernetes' own PodGroup, whose pods no label can select.
    `spared` are the PriorityClasses whose Jobs a `default` queue does not take.
    `managed` selects the namespaces in which a job must name a queue.
    """
    jobs = admission_rules(kinds.job_kinds())
    theirs = not_ours(user)
    labelled = label_selector(keys.QUEUE, "Exists")
    unlabelled = label_selector(keys.QUEUE, "DoesNotExist")
    edits = admission_rules(kinds.job_kinds(), "UPDATE")
    resumed = f"{cel.suspended('oldObject')} && !{cel.suspended('object')}"
    # The child of any other kind is queued by itself, unless its parent is.
    started = [theirs, f"oldObject == null || ({resumed})", f"!{cel.owned_by(kinds.QUEUED_WHOLE)}"]
    any_cron = admission_rules([kinds.CRON_JOB])
    webhooks = [
        _webhook(target, "jobs", jobs, started, "Fail", labelled),
        _webhook(target, "policy-jobs", jobs, [_NAMES_A_POLICY, *started], "Fail", unlabelled),
        _webhook(target, "job-edits", edits, [theirs, _EDITED], "Ignore", labelled),
        *_pod_webhooks(target, native),
        _webhook(target, CRON_HOOKS[0], any_cron, [_WRITTEN, _JOBS_NAME_ONE], "Ignore"),
    ]
    probed = label_selector(PROBE, "Exists")
    crons = admission_rules([kinds.CRON_JOB], "CREATE")
    outside = label_selector("kubernetes.io/metadata.name", "NotIn", list(keys.SYSTEM_NAMESPACES))
    webhooks = [
        *(each | {"namespaceSelector": outside} for each in webhooks),
        *_volcano_webhooks(target, outside),
        _webhook(target, "cron-jobs", crons, [OWN_LABEL, _JOBS_NAME_NONE], "Ignore", labelled),
        _webhook(target, "config", admission_rules(_CHECKED), [_NOT_DELETED], "Ignore"),
        _webhook(target, "probe", admission_rules([kinds.WORKLOAD]), [], "Ignore", probed),
    ]
    verifies = (
        "request.kind.kind == 'Job' && "
        f"object.spec.template.spec.?priorityClassName.orValue('') in {json.dumps(spared)} && "
        f"!object.metadata.?labels[?'{keys.PRIORITY_CLASS}'].hasValue()"
    )
    unqueued = [*started, f"!({verifies})"]
    if default_namespaces:
        chosen = label_selector("kubernetes.io/metadata.name", "In", sorted(default_namespaces))
        default = _webhook(target, DEFAULT_HOOK, jobs, unqueued, "Fail", unlabelled)
        cron = _webhook(target, CRON_HOOKS[1], any_cron, [_WRITTEN], "Ignore")
        webhooks += [each | {"namespaceSelector": chosen} for each in (cron, default)]
    if managed is not None:
        parts = (label_selector(r.key, r.operator, list(r.values)) for r in managed.requirements)
        terms = [term for each in (outside, *parts) for term in each["matchExpressions"]]
        topmost = [*unqueued, f"!{cel.owned_by(kinds.job_kinds())}"]
        hook = _webhook(target, MANAGED_HOOK, jobs, topmost, "Fail", unlabelled)
        webhooks.append(hook | {"namespaceSelector": {"matchExpressions": terms}})
    return {
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "MutatingWebhookConfiguration",
        "metadata": {"name": NAME, "annotations": {JOB_KINDS: in_house_json()}},
        "webhooks": webhooks,
    }


def _pod_webhooks(target: Manifest, native: bool) -> list[Manifest]:
    rules = admission_rules([kinds.POD], "CREATE")
    webhooks = [
        _webhook(target, name, rules, [_NOT_ADMITTED, condition], "Fail")
        | ({"objectSelector": label_selector(label, "Exists")} if label else {})
        for name, (label, condition) in POD_HOOKS.items()
        if label or native
    ]
    names_it = f"object.spec.?schedulerName.orValue('').matches('{PLUGIN}')"
    grouped = label_selector(keys.COSCHEDULING, "Exists")
    webhooks.append(_webhook(target, "plugin-pods", rules, [names_it], "Fail", grouped))
    owners = admission_rules(kinds.POD_OWNERS)
    for name, condition, on_failure in (
        ("owners", _NEW_OR_MOVED, "Fail"),
        ("owner-edits", _EDITED, "Ignore"),
    ):
        selector = label_selector(keys.QUEUE, "Exists")
        # A LeaderWorkerSet's own StatefulSets are left as it made them.
        selector["matchExpressions"] += label_selector(SET_NAME, "DoesNotExist")["matchExpressions"]
        webhooks.append(_webhook(target, name, owners, [condition], on_failure, selector))
    return webhooks


def _volcano_webhooks(target: Manifest, outside: Manifest) -> list[Manifest]:
    """They see only what has the queue label, or is in a namespace that has opted in."""
    new, edited = (admission_rules([kinds.VOLCANO_JOB], each) for each in ("CREATE", "UPDATE"))
    labelled, unlabelled = (label_selector(keys.QUEUE, op) for op in ("Exists", "DoesNotExist"))
    names_it = f"object.spec.?schedulerName.orValue('') == '{volcano.SCHEDULER}'"
    pods = admission_rules([kinds.POD], "CREATE")
    jobs, edits, namespace_jobs = VOLCANO_JOB_HOOKS
    anywhere = [
        _webhook(target, jobs, new, [], "Fail", labelled),
        _webhook(target, edits, edited, [_EDITED], "Ignore", labelled),
    ]
    by_namespace = [
        _webhook(target, namespace_jobs, new, [], "Fail", unlabelled),
        _webhook(target, VOLCANO_POD_HOOK, pods, [names_it, _NO_VOLCANO_JOB], "Fail"),
    ]
    opted_in = outside | {"matchLabels": {volcano.OPT_IN: "true"}}
    return [
        *(each | {"namespaceSelector": outside} for each in anywhere),
        *(each | {"namespaceSelector": opted_in} for each in by_namespace),
    ]


def _webhook(
    target: Manifest,
    name: str,
    rules: list[Manifest],
    conditions: list[str],
    on_failure: str,
    objects: Manifest | None = None,
) -> Manifest:
    return {
        "name": f"{name}.{kinds.OUR_GROUP}",
        "admissionReviewVersions": ["v1"],
        "clientConfig": client_config(target, name),
        "rules": rules,
        "matchConditions": [
            {"name": f"condition-{number}", "expression": expression}
            for number, expression in enumerate(conditions, 1)
        ],
        "failurePolicy": on_failure,
        "sideEffects": "NoneOnDryRun",
        "timeoutSeconds": 10 if on_failure == "Fail" else 5,
    } | ({"objectSelector": objects} if objects else {})


def admission_rules(
    covered: Iterable[Kind[Object]],
    operations: str = "CREATE UPDATE",
    suffix: str = "",
    **more: list[str],
) -> list[Manifest]:
    return [
        {
            "apiGroups": [kind.group],
            "apiVersions": [kind.versions[0]],
            "resources": [kind.plural + suffix],
            "operations": operations.split(),
            **more,
        }
        for kind in covered
    ]


def label_selector(key: str, operator: str, values: list[str] | None = None) -> Manifest:
    requirement = {"key": key, "operator": operator, **({"values": values} if values else {})}
    return {"matchExpressions": [requirement]}

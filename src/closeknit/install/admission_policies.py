"""The ValidatingAdmissionPolicies that keep users from bypassing the queue.

The API server itself evaluates them, after the webhooks, so they hold while the controller is down.
"""

import json

from closeknit.apis import keys, kinds, volcano
from closeknit.files.unqueued import FIXES, UNQUEUED
from closeknit.install.builders import admission_policy
from closeknit.install.cel import (
    BY_KUBERNETES,
    annotation,
    gated,
    has_any,
    label,
    operates,
    operates_all,
    parents,
    suspended,
    templates,
    unchanged,
)
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import NAME, OWN_LABEL, admission_rules, label_selector, not_ours
from closeknit.jobs import adapters
from closeknit.jobs.batch import UID_LABELS
from closeknit.jobs.pod_owners import SET_NAME
from closeknit.model.values import ACCELERATOR_SUFFIXES

PROBE = f"{NAME}-probe"
"""The name of the last policy, and of the Workload that it refuses to show all are in force."""

_NEW, _OLD = "object", "oldObject"
_CREATED = "oldObject == null"
_GROUPING = (keys.POD_GROUP, keys.COSCHEDULING)
_POD_LABELS = (keys.POD_SET, keys.GANG, volcano.TAKEN_JOB, *_GROUPING)
_POD_ANNOTATIONS = (keys.WORKLOAD, keys.NODE, keys.POD_GROUP, volcano.TAKEN_POD)

_SCHEDULES = operates(f"'{kinds.WORKLOAD.group}'", f"'{kinds.WORKLOAD.plural}'", "''")
_BY_KUEUE = (
    f"request.userInfo.username.matches('^system:serviceaccount:.*:.*kueue') && {_SCHEDULES}"
)
"""CEL for a request from Kueue, which must be able to take its jobs back.

Anyone can choose the account's name, but not its rights.
"""
_TRUE_PARENTS = {
    "only a job's operator may make that job an owner, or end its ownership; "
    "leave metadata.ownerReferences alone": (
        "variables.parents == variables.oldParents || variables.byOperator"
    )
}
_KEEPS_QUEUE = {
    f"the label {keys.QUEUE} cannot be removed; "
    "to leave the queue, create the object again without the label": (
        f"{_CREATED} || {label(_OLD, keys.QUEUE)} == '' || {label(_NEW, keys.QUEUE)} != ''"
    )
}


def admission_policies(user: str) -> list[Manifest]:
    """Every admission policy, with its binding. `user` is who the controller signs in as."""
    rules = admission_rules([kinds.WORKLOAD], "CREATE", resourceNames=[PROBE])
    probe = admission_policy(PROBE, rules, {probe_refusal(user): "false"})
    guards = (_jobs(user), _pods(user), _pod_owners(), _unqueued(), _queued_only(), _kueues_lease())
    return [each for guard in (*guards, _submitters(), probe) for each in guard]


def probe_refusal(user: str) -> str:
    return f"the guards are in force for {user}"


def _parents() -> dict[str, str]:
    return {
        "parents": parents(_NEW),
        "oldParents": f"{_CREATED} ? [] : {parents(_OLD)}",
        "byOperator": operates_all("(variables.parents + variables.oldParents)"),
    }


def _jobs(user: str) -> list[Manifest]:
    state, old_state = annotation(_NEW, keys.STATE), annotation(_OLD, keys.STATE)
    # Whether the job is suspended now, and whether it was.
    is_off, was_off = suspended(_NEW), suspended(_OLD)
    policy, old_policy = (annotation(obj, keys.TOPOLOGY_POLICY) for obj in (_NEW, _OLD))
    variables = _parents() | {
        "queued": f"{old_state} != ''",
        "templates": templates(_NEW, kinds.job_kinds()),
        "oldTemplates": templates(_OLD, kinds.job_kinds()),
        "admitted": (
            f"{annotation(_OLD, keys.INJECTED)} != '' || (size(variables.oldParents) > 0 && "
            f"variables.oldTemplates.exists(each, {gated('each')}))"
        ),
    }
    edits = {
        "this job is queued, and only its admission may resume it; "
        "leave it suspended, and run `closeknit why` to see why it waits": (
            f"!variables.queued || !{was_off} || {is_off}"
        ),
        # The webhook puts a resumed job back in line with this very change.
        f"the annotations {keys.STATE} and {keys.INJECTED} are closeknit's; leave them alone": (
            f"{unchanged('annotations', [keys.INJECTED])} && ({state} == {old_state} || "
            f"({was_off} && {is_off} && {state} == '{keys.QUEUED}'))"
        ),
        f"the annotation {keys.TOPOLOGY_POLICY} cannot be removed from a job that has no queue": (
            f"{old_policy} == '' || {policy} != '' || {label(_NEW, keys.QUEUE)} != ''"
        ),
        "a running job cannot join a queue; suspend it first": (
            f"{is_off} || variables.queued || {label(_OLD, keys.QUEUE)} != '' || "
            f"{label(_NEW, keys.QUEUE)} == ''"
        ),
        f"the gate {keys.TOPOLOGY_GATE} must stay on every template of an admitted job": (
            "!variables.admitted || size(variables.oldTemplates) == 0 || "
            f"!variables.oldTemplates.all(each, {gated('each')}) || "
            f"(size(variables.templates) > 0 && variables.templates.all(each, {gated('each')}))"
        ),
        # An operator's own writes spell out defaults, which would count as a change.
        "an admitted job's pod templates cannot change; suspend it, and wait for it to stop": (
            "!variables.admitted || variables.templates == variables.oldTemplates || "
            + operates("request.resource.group", "request.resource.resource")
        ),
        "KubeRay would start a second cluster, which has no quota; suspend the service first": (
            "request.kind.kind != 'RayService' || !variables.admitted || "
            "dyn(object).spec.rayClusterConfig == dyn(oldObject).spec.rayClusterConfig || "
            + operates("request.resource.group", "request.resource.resource")
        ),
        "this Job was already running when it was admitted, so its new pods would not wait "
        "for quota; suspend it before it grows": (
            f"request.kind.kind != 'Job' || !variables.queued || variables.admitted || {is_off} || "
            "dyn(object).spec.parallelism <= dyn(oldObject).spec.parallelism"
        ),
    }
    # A child may inherit its parent's labels and annotations, and is its operator's to edit.
    free = f"{_CREATED} || (size(variables.oldParents) > 0 && variables.byOperator)"
    checks = {message: f"{free} || {check}" for message, check in (_KEEPS_QUEUE | edits).items()}

    def ours(obj: str) -> str:
        own = (keys.STATE, keys.INJECTED, keys.TOPOLOGY_POLICY)
        return f"{has_any(obj, 'labels', [keys.QUEUE])} || {has_any(obj, 'annotations', own)}"

    child = f"size({parents(_NEW)}) > 0"
    applies = (
        f"{_CREATED} ? {child} && ({ours(_NEW)}) : "
        f"({ours(_NEW)} || {ours(_OLD)} || size({parents(_OLD)}) > 0)"
    )
    return admission_policy(
        f"{NAME}-jobs",
        admission_rules(kinds.job_kinds(), "CREATE UPDATE"),
        _TRUE_PARENTS | checks,
        f"{not_ours(user)} && ({applies}) && !({_BY_KUEUE})",
        variables,
    )


def _pods(user: str) -> list[Manifest]:
    owned = "size(variables.oldParents) > 0"
    queue, old_queue = label(_NEW, keys.QUEUE), label(_OLD, keys.QUEUE)
    annotations = (*_POD_ANNOTATIONS, keys.ROLE, keys.GROUP_SIZE, volcano.RANK)
    edits = {
        **{
            f"only closeknit may remove the gate {gate}, when the pod's turn comes": (
                f"!{gated(_OLD, gate)} || {gated(_NEW, gate)}"
            )
            for gate in (keys.TOPOLOGY_GATE, keys.ADMISSION_GATE, keys.ELASTIC)
        },
        "the labels and annotations that tie a pod to its job, group and node cannot change": (
            f"{unchanged('labels', (*_POD_LABELS, *UID_LABELS, keys.MANAGED))} && "
            + unchanged("annotations", annotations)
        ),
        "only a pod that still waits may change its queue; create the pod again in the new queue": (
            f"{queue} == {old_queue} || {gated(_OLD)}"
        ),
        # Its operator would disown it, and it would run on beside its replacement.
        "a queued job's pod may gain labels, but not change or lose them": (
            f"!({owned}) || !has(oldObject.metadata.labels) || oldObject.metadata.labels.all(key, "
            "object.metadata.?labels[?key] == oldObject.metadata.?labels[?key]) || "
            "variables.byOperator"
        ),
        "a queued pod cannot be resized, since its quota would not follow; "
        "create it again with the new requests": (
            "request.?subResource.orValue('') == '' && "
            "object.spec.containers.map(each, each.?resources.?requests) == "
            "oldObject.spec.containers.map(each, each.?resources.?requests)"
        ),
    }
    checks = {message: f"{_CREATED} || ({check})" for message, check in edits.items()}
    marked = (
        f"{has_any(_NEW, 'annotations', (keys.WORKLOAD, keys.NODE))} || "
        f"{has_any(_NEW, 'labels', [keys.GANG])}"
    )
    job_kinds = json.dumps([kind.name for kind in kinds.job_kinds()])
    # Other controllers make these jobs' pods. Such a pod may name a Workload, but no admission.
    by_label = [each.name_label or "" for each in adapters() if each.owns_by_label]
    # So may the pod of a custom resource whose own controller makes a Workload for it.
    integrated = (
        f"{label(_NEW, keys.QUEUE)} == '' && object.metadata.?ownerReferences.orValue([])"
        ".exists(owner, owner.apiVersion.contains('.'))"
    )
    # A running pod with Kueue's label would be taken for a member of the group that it names.
    indirect = (
        f"({has_any(_NEW, 'labels', by_label)} || ({integrated})) && "
        f"{annotation(_NEW, keys.NODE)} == '' && {label(_NEW, keys.GANG)} == '' && "
        f"!{has_any(_NEW, 'labels', [keys.MANAGED])}"
    )
    forged = {
        f"a new pod cannot name a Workload or an admission; remove {keys.WORKLOAD}, "
        f"{keys.NODE} and {keys.GANG}": (
            f"!({_CREATED}) || !({marked}) || {gated(_NEW, keys.ADMISSION_GATE)} || "
            f"variables.parents.exists(owner, owner.kind in {job_kinds}) || ({indirect})"
        ),
        f"the annotation {keys.POD_GROUP} needs a label of the same name": (
            f"!({_CREATED}) || {annotation(_NEW, keys.WORKLOAD)} != '' || {gated(_NEW)} || "
            f"{annotation(_NEW, keys.POD_GROUP)} == ''"
        ),
    }

    def ours(obj: str) -> str:
        labelled = has_any(obj, "labels", (keys.QUEUE, *_POD_LABELS))
        return f"{gated(obj)} || {labelled} || {has_any(obj, 'annotations', _POD_ANNOTATIONS)}"

    applies = f"{ours(_NEW)} || (oldObject != null && ({ours(_OLD)}))"
    return admission_policy(
        f"{NAME}-pods",
        admission_rules([kinds.POD], "CREATE UPDATE")
        + admission_rules([kinds.POD], "UPDATE", "/resize"),
        _KEEPS_QUEUE | _TRUE_PARENTS | forged | checks,
        f"{not_ours(user)} && ({applies}) && !({_BY_KUEUE})",
        _parents(),
    )


def _pod_owners() -> list[Manifest]:
    every = f"all(each, each.?metadata.?labels[?'{keys.QUEUE}'].orValue('') != '')"
    old, new = (f"({templates(obj, kinds.POD_OWNERS)}).{every}" for obj in (_OLD, _NEW))
    checks = _KEEPS_QUEUE | {
        f"the label {keys.QUEUE} must stay on its pod templates": f"!{old} || {new}"
    }
    labelled = label_selector(keys.QUEUE, "Exists")
    rules = admission_rules(kinds.POD_OWNERS, "UPDATE")
    return admission_policy(f"{NAME}-pod-makers", rules, checks, objectSelector=labelled)


def _submitters() -> list[Manifest]:
    """Keep the record of who submitted a job true, also on objects that the webhook does not see.

    Such an object could join a queue later, or be the template of one that does.
    """

    def named(obj: str) -> str:
        meta = (
            f"request.kind.kind == 'CronJob' ? dyn({obj}).spec.jobTemplate : "
            f"request.kind.kind in ['Deployment', 'ReplicaSet'] ? dyn({obj}).spec.template : "
            f"dyn({obj})"
        )
        return f"({meta}).?metadata.?annotations[?'{keys.SUBMITTER}'].orValue('')"

    new, old = named(_NEW), f"({_CREATED} ? '' : {named(_OLD)})"
    # Operators copy annotations to these, and closeknit never reads a submitter from them.
    unread = (
        f"request.kind.kind == 'Pod' ? {annotation(_NEW, keys.WORKLOAD)} != '' || "
        f"({_CREATED} && !{gated(f'dyn({_NEW})')}) : "
        f"request.kind.kind == 'StatefulSet' && {label(_NEW, SET_NAME)} != ''"
    )
    is_template = "request.kind.kind in ['CronJob', 'Deployment', 'ReplicaSet']"
    checks = {
        f"the annotation {keys.SUBMITTER} records who submitted it; "
        "leave it out of a new object, and do not change it": (
            f"({old} == '' && {new} == request.userInfo.username) || "
            f"({is_template} && {new} == '') || {BY_KUBERNETES} || "
            f"(request.kind.kind != 'Pod' && size({parents(_NEW)}) > 0 && "
            f"{operates_all(parents(_NEW))})"
        )
    }
    covered = (
        kinds.POD,
        kinds.CRON_JOB,
        kinds.REPLICA_SET,
        kinds.VOLCANO_JOB,
        *kinds.POD_OWNERS,
        *kinds.job_kinds(),
    )
    concerned = f"{new} != {old} && !({unread})"
    return admission_policy(f"{NAME}-submitters", admission_rules(covered), checks, concerned)


def _unqueued() -> list[Manifest]:
    """Refuse a new object whose kind is known not to pass its queue label on to its pods."""
    joins = json.dumps([keys.QUEUE, *_GROUPING])
    pods = "dyn(object).spec.?template.?metadata.?labels.orValue({})"
    queued = dict.fromkeys(
        ("ReplicaSet", "ReplicationController"), f"{joins}.exists(key, key in {pods})"
    )
    rules, checks = [], {}
    for (api_version, name), fix in FIXES.items():
        if name == kinds.CRON_JOB.name:
            continue  # The webhook sees to it, as only that knows of a `default` LocalQueue.
        group, _, version = api_version.rpartition("/")
        where = {"apiGroups": [group], "apiVersions": [version], "operations": ["CREATE"]}
        rules.append(where | {"resources": [f"{name.lower()}s"]})
        check = f"request.kind.kind != '{name}' || {queued.get(name, 'false')}"
        checks[f"this {name} {UNQUEUED}; {fix}"] = check
    labelled = label_selector(keys.QUEUE, "Exists")
    return admission_policy(
        f"{NAME}-unqueued", rules, checks, OWN_LABEL, objectSelector=labelled, matchPolicy="Exact"
    )


def _queued_only() -> list[Manifest]:
    """In a labelled namespace, any pod gets a GPU only when closeknit removes its gate."""
    is_gpu = f"{json.dumps(ACCELERATOR_SUFFIXES)}.exists(suffix, name.endsWith(suffix))"
    asks = (
        "(object.spec.containers + object.spec.?initContainers.orValue([])).exists(each, "
        f"each.?resources.?limits.orValue({{}}).exists(name, {is_gpu} && "
        "each.resources.limits[name] != '0'))"
    )
    checks = {
        f"in this namespace, GPUs come only through a queue; give the job the label {keys.QUEUE}": (
            f"{gated(_NEW)} || object.spec.?priority.orValue(0) < 0 || "
            f"!({asks} || has(object.spec.resourceClaims))"
        )
    }
    chosen = {"matchLabels": {keys.QUEUED_ONLY: "true"}}
    rules = admission_rules([kinds.POD], "CREATE")
    return admission_policy(f"{NAME}-queued-only", rules, checks, namespaceSelector=chosen)


def _kueues_lease() -> list[Manifest]:
    """Protect Kueue's Lease: closeknit stands aside while it is held, and `edit` can write it."""
    rule = {
        "apiGroups": ["coordination.k8s.io"],
        "apiVersions": ["v1"],
        "resources": ["leases"],
        "resourceNames": [keys.KUEUE_LEASE],
        "operations": ["CREATE", "UPDATE"],
    }
    checks = {"only Kueue may hold a Lease of this name": _SCHEDULES}
    return admission_policy(f"{NAME}-kueue-lease", [rule], checks)

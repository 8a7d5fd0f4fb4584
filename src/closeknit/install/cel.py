"""CEL expressions for the admission policies. `{0}` or `obj` is `object` or `oldObject`."""

import json
import re
from collections.abc import Iterable

from closeknit.apis import keys, kinds
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object
from closeknit.jobs.trainer import MANAGER

CONTROLLER_MANAGER = "system:kube-controller-manager"
CONTROLLER_GROUPS = ("system:serviceaccounts:kube-system", "system:masters")
"""Kubernetes' own controllers sign in as that user, or as a member of one of these groups."""
BY_KUBERNETES = (
    f"(request.userInfo.username == '{CONTROLLER_MANAGER}' || "
    f"request.userInfo.?groups.orValue([]).exists(each, each in {json.dumps(CONTROLLER_GROUPS)}))"
)

_RAY = "[{0}.headGroupSpec.template] + {0}.?workerGroupSpecs.orValue([]).map(group, group.template)"
_ROLES = "{0}.map(role, role.template.spec.template)"
_REPLICAS = "{0}.map(role, {0}[role].template)"

TEMPLATES: dict[Kind[Object], str] = {
    kinds.JOB: "[{0}.spec.template]",
    kinds.JOB_SET: _ROLES.format("{0}.spec.?replicatedJobs.orValue([])"),
    kinds.PYTORCH_JOB: _REPLICAS.format("{0}.spec.pytorchReplicaSpecs"),
    kinds.MPI_JOB: _REPLICAS.format("{0}.spec.mpiReplicaSpecs"),
    kinds.TRAIN_JOB: _ROLES.format(
        f"{{0}}.spec.?runtimePatches.orValue([]).filter(patch, patch.manager == '{MANAGER}')[?0]"
        ".?trainingRuntimeSpec.?template.?spec.?replicatedJobs.orValue([])"
    ),
    kinds.RAY_JOB: (
        f"(has({{0}}.spec.rayClusterSpec) ? {_RAY.format('{0}.spec.rayClusterSpec')} : []) + "
        "(has({0}.spec.submitterPodTemplate) ? [{0}.spec.submitterPodTemplate] : [])"
    ),
    kinds.RAY_CLUSTER: _RAY.format("{0}.spec"),
    kinds.RAY_SERVICE: _RAY.format("{0}.spec.rayClusterConfig"),
    # These are shaped like templates, and hold all that may not change.
    kinds.APP_WRAPPER: (
        "{0}.spec.components.filter(each, size(each.?podSetInfos.orValue([])) > 0)"
        ".map(each, dyn({{'spec': each.podSetInfos[0], 'whole': each}}))"
    ),
    kinds.SPARK_APPLICATION: (
        "[{0}.spec.driver, {0}.spec.executor]"
        ".map(each, dyn({{'spec': each.?template.?spec.orValue({{}}), 'whole': each}}))"
    ),
    kinds.DEPLOYMENT: "[{0}.spec.template]",
    kinds.STATEFUL_SET: "[{0}.spec.template]",
    kinds.LEADER_WORKER_SET: (
        "['leaderTemplate', 'workerTemplate'].filter(key, key in {0}.spec.leaderWorkerTemplate)"
        ".map(key, {0}.spec.leaderWorkerTemplate[key])"
    ),
}
"""Each kind's pod templates, as a list."""

PATH_RULES = (
    (r"^(\w[\w.]*)$", r"@.\1.optMap(each,[each]).orValue([])"),
    (r"^(\w[\w.]*)\[\*\]([\w.]*)$", r"@.\1.orValue([]).map(each,each\2.orValue({}))"),
    (r"^(\w[\w.]*)\.\*([\w.]*)$", r"@.\1.orValue({}).map(key,@.\1.value()[key]\2.orValue({}))"),
    (r"\.(\w+)\b", r".?\1"),
    (r"\.\?(\w+\()", r".\1"),
)
"""The substitutions that turn the path of a described kind's templates into CEL for their list.

`@` is the object. They are data so that the Helm chart can make the same ones.
"""


def _parents() -> dict[str, str]:
    """The owners through which an object is queued, or is spared the queue, with their plurals.

    A Spark driver, which is no operator, names its application as an owner of its executors.
    """
    owners = (kinds.STATEFUL_SET, *kinds.job_kinds())
    named = {kind.name: kind.plural for kind in owners if kind != kinds.SPARK_APPLICATION}
    return {"DaemonSet": "daemonsets"} | named


def label(obj: str, key: str) -> str:
    return f"{obj}.metadata.?labels[?'{key}'].orValue('')"


def annotation(obj: str, key: str) -> str:
    return f"{obj}.metadata.?annotations[?'{key}'].orValue('')"


def has_any(obj: str, part: str, keys: Iterable[str]) -> str:
    """CEL for whether an object has any of these keys. `part` is `labels` or `annotations`."""
    listed = json.dumps(list(keys))
    return f"(has({obj}.metadata.{part}) && {listed}.exists(key, key in {obj}.metadata.{part}))"


def unchanged(part: str, keys: Iterable[str]) -> str:
    same = f"object.metadata.?{part}[?key] == oldObject.metadata.?{part}[?key]"
    return f"{json.dumps(list(keys))}.all(key, {same})"


def gated(obj: str, name: str = keys.TOPOLOGY_GATE) -> str:
    """CEL for whether a pod or a template has this scheduling gate."""
    gates = f"{obj}.?spec.?schedulingGates.orValue([])"
    return f"{gates}.exists(gate, gate.name == '{name}')"


def templates(obj: str, covered: Iterable[Kind[Object]]) -> str:
    cases = (
        f"request.kind.kind == '{kind.name}' ? dyn({_templates(f'dyn({obj})', kind)}) : "
        for kind in covered
    )
    return f"{''.join(cases)}[]"


def _templates(obj: str, kind: Kind[Object]) -> str:
    if kind.description is None:
        return TEMPLATES[kind].format(obj)
    lists = [each.template for each in kind.description.pod_sets]
    for pattern, replacement in PATH_RULES:
        lists = [re.sub(pattern, replacement, each) for each in lists]
    return "".join(f"{each.replace('@', obj)}+" for each in lists) + "[]"


def suspended(obj: str) -> str:
    """CEL for whether a job of any kind is suspended."""
    cases = (
        f"request.kind.kind == '{kind.name}' ? "
        f"dyn({obj}).?{kind.description.suspend.replace('.', '.?')}.orValue(false) : "
        for kind in kinds.in_house()
        if kind.description
    )
    usual = f"{obj}.spec.?suspend.orValue(false) || {obj}.spec.?runPolicy.?suspend.orValue(false)"
    return f"({''.join(cases)}{usual})"


def owned_by(covered: Iterable[Kind[Object]]) -> str:
    """CEL for whether the object has an owner of one of these kinds."""
    listed = json.dumps([kind.name for kind in covered])
    return f"object.metadata.?ownerReferences.orValue([]).exists(o, o.kind in {listed})"


def parents(obj: str) -> str:
    listed = json.dumps(list(_parents()))
    return f"{obj}.metadata.?ownerReferences.orValue([]).filter(owner, owner.kind in {listed})"


def operates(group: str, plural: str, namespace: str = "request.namespace") -> str:
    """CEL for whether the requester is a kind's operator, who alone may write its status."""
    status = f"authorizer.group({group}).resource({plural}).subresource('status')"
    allowed = f"{status}.namespace({namespace}).check(verb).allowed()"
    return f"['update', 'patch'].exists(verb, {allowed})"


def operates_all(owners: str) -> str:
    check = operates("owner.apiVersion.split('/')[0]", f"{json.dumps(_parents())}[owner.kind]")
    return f"{owners}.all(owner, {check})"

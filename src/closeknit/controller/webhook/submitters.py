"""Records who submitted a job, in the annotation `closeknit.dev/submitted-by`.

The submitter is whoever made the request that put the object in a queue. A CronJob or a Deployment
carries the annotation on its template, so that its Jobs or pods inherit it. An admission policy in
`install.admission_policies` refuses every other way of writing the annotation.
"""

from typing import TypeVar

from msgspec.structs import replace

from closeknit.apis import keys, kinds
from closeknit.apis.core import PodTemplate
from closeknit.apis.jobs import CronJob, Deployment, JobTemplate
from closeknit.apis.meta import Meta, Object, Wire
from closeknit.install.cel import CONTROLLER_GROUPS, CONTROLLER_MANAGER
from closeknit.jobs.injection import without

O = TypeVar("O", bound=Object)  # noqa: E741

_PASS_IT_ON = (kinds.CRON_JOB, kinds.REPLICA_SET)


class UserInfo(Wire, frozen=True):
    """The identity that the API server authenticated for a request."""

    username: str = ""
    groups: tuple[str, ...] = ()

    @property
    def is_kubernetes(self) -> bool:
        """Whether this may be one of Kubernetes' own controllers."""
        return self.username == CONTROLLER_MANAGER or bool({*self.groups} & {*CONTROLLER_GROUPS})


def submitter_of(obj: Object) -> str:
    return _holder(obj).metadata.annotations.get(keys.SUBMITTER, "")


def as_created(obj: O, user: UserInfo) -> O:
    """A new object with its submitter, in place of any that its manifest names."""
    owner = obj.metadata.owner
    inherits = owner and user.is_kubernetes and any(k.is_named_by(owner) for k in _PASS_IT_ON)
    return obj if inherits and submitter_of(obj) else _with_submitter(obj, user.username)


def as_edited(obj: O, before: Object, user: UserInfo) -> O:
    """An edited object with the submitter that it had.

    An object that had none gets one only as it joins a queue, since a change to a Deployment's
    template restarts its pods.
    """
    had = before.metadata.labels | _holder(before).metadata.labels
    joins = keys.QUEUE in obj.metadata.labels and keys.QUEUE not in had
    gains = joins or isinstance(obj, CronJob)
    return _with_submitter(obj, submitter_of(before) or (user.username if gains else ""))


def _holder(obj: Object) -> Object | JobTemplate | PodTemplate:
    """The part of an object whose metadata holds the annotation."""
    if isinstance(obj, CronJob):
        return obj.spec.job_template
    return obj.spec.template if isinstance(obj, Deployment) else obj


def _with_submitter(obj: O, name: str) -> O:
    had = _holder(obj).metadata
    noted = without(had.annotations, [keys.SUBMITTER]) | ({keys.SUBMITTER: name} if name else {})
    meta: Meta = replace(had, annotations=noted)
    if isinstance(obj, CronJob):
        job = replace(obj.spec.job_template, metadata=meta)
        return replace(obj, spec=replace(obj.spec, job_template=job))
    if isinstance(obj, Deployment):
        pod = replace(obj.spec.template, metadata=meta)
        return replace(obj, spec=replace(obj.spec, template=pod))
    return replace(obj, metadata=meta)

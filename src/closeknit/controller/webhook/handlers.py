"""The mutating admission webhook: suspends queued jobs, gates their pods, and refuses bad ones."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from difflib import get_close_matches
from functools import partial
from typing import Any

import msgspec
from aiohttp import web

from closeknit.apis import keys, kinds
from closeknit.apis.codec import ObjectError, decode
from closeknit.apis.core import Job, Pod
from closeknit.apis.meta import Object, Wire
from closeknit.apis.patches import json_patch, patch_for
from closeknit.apis.salvage import decode_leniently
from closeknit.apis.volcano import TAKEN_POD, VolcanoJob
from closeknit.controller.state.kueue_pods import with_its_sets_queue
from closeknit.controller.webhook import conversion, submitters
from closeknit.controller.webhook.registration import Registration
from closeknit.convert.state.engine_sync import EngineSync
from closeknit.convert.workloads.catalog import Catalog
from closeknit.convert.workloads.pod_validation import (
    owner_problem,
    pod_problem,
    pod_warnings,
    review_volcano_job,
)
from closeknit.convert.workloads.volcano_warnings import volcano_warnings
from closeknit.convert.workloads.warnings import configuration_warnings, job_warnings
from closeknit.convert.workloads.workloads import opts_in, queue_of, why_invalid, why_passed_over
from closeknit.engine import Engine
from closeknit.files.unqueued import BY_DEFAULT, ON_JOBS, UNQUEUED
from closeknit.install.webhooks import (
    CRON_HOOKS,
    DEFAULT_HOOK,
    MANAGED_HOOK,
    POD_HOOKS,
    VOLCANO_JOB_HOOKS,
    VOLCANO_POD_HOOK,
)
from closeknit.jobs import adapter_for, is_job, membership, parent_of, pod_owners, suspend, volcano
from closeknit.jobs.backoff_limit import shortfall
from closeknit.jobs.reapply import as_admitted
from closeknit.kube import Client, KubeError
from closeknit.model.cautions import texts
from closeknit.views.text import plain

_MAX_REVIEW_BYTES = 7 * 2**20
"""A review of an edit holds two objects, each up to the API server's largest size."""
_MAX_WARNINGS = 10
_WAIT_FOR_QUEUE = 0.2
_ONE_NODE = "if its pods train together, one node failure would fail this Job"
_RUNS_ON = (
    "the job keeps running, because its manifest already said suspend: true; "
    "to suspend it, use kubectl patch"
)


class _Kind(Wire, frozen=True):
    group: str
    version: str
    kind: str


class _Options(Wire, frozen=True):
    field_manager: str = ""


class _Request(Wire, frozen=True):
    uid: str
    kind: _Kind
    object: dict[str, Any]
    old_object: dict[str, Any] | None = None
    name: str = ""
    namespace: str = ""
    dry_run: bool = False
    options: _Options | None = None
    user_info: submitters.UserInfo = submitters.UserInfo()

    def read(self, tree: dict[str, Any]) -> Object:
        kind = kinds.find_kind(f"{self.kind.group}/{self.kind.version}", self.kind.kind)
        if kind is None:
            raise web.HTTPBadRequest(text=f"closeknit does not review {self.kind.kind}\n")
        return decode(kind, tree)

    def job(self, tree: dict[str, Any], catalog: Catalog) -> Object:
        if not is_job(job := self.read(tree)):
            raise web.HTTPBadRequest(text=f"{self.kind.kind} is not a job\n")
        resolved: Object = adapter_for(job).resolved(job, (), catalog.training_runtimes)
        return resolved

    def pod(self) -> Pod:
        if not isinstance(pod := self.read(self.object), Pod):
            raise web.HTTPBadRequest(text=f"{self.kind.kind} is not a pod\n")
        return pod

    def signed(self, obj: Object) -> Object:
        """The object with the name of its submitter."""
        if self.old_object is None:
            return submitters.as_created(obj, self.user_info)
        return submitters.as_edited(obj, self.read(self.old_object), self.user_info)

    def answer(self, old: Object, new: Object, warnings: list[str]) -> "_Answer":
        operations = list(json_patch(self.object, patch_for(self.object, old, new)))
        answer: _Answer = {"warnings": warnings}
        if operations:
            answer |= {"patchType": "JSONPatch", "patch": msgspec.json.encode(operations)}
        return answer


class _Review(Wire, frozen=True):
    request: _Request


class _Refused(Exception):
    pass


_Answer = dict[str, Any]


class Webhook:
    """Answers AdmissionReviews. Each path belongs to a webhook in `install.webhooks`."""

    def __init__(self, client: Client, catalog: Catalog, registration: Registration) -> None:
        self._client = client
        self._catalog = catalog
        self._registration = registration

    def app(self) -> web.Application:
        app, catalog = web.Application(client_max_size=_MAX_REVIEW_BYTES), self._catalog
        checks: dict[str, Callable[[_Request], Awaitable[_Answer]]] = {
            "/jobs": self._queue_job,
            "/policy-jobs": self._queue_job,
            f"/{DEFAULT_HOOK}": partial(self._once_known, catalog.default_queues.__contains__),
            f"/{MANAGED_HOOK}": partial(self._once_known, catalog.manages_all_jobs),
            "/job-edits": self._check_edit,
            **{f"/{name}": self._gate_pod for name in POD_HOOKS},
            **{f"/{name}": self._take_volcano_job for name in VOLCANO_JOB_HOOKS},
            f"/{VOLCANO_POD_HOOK}": partial(self._gate_pod, by_namespace=True),
            "/plugin-pods": self._replace_plugin,
            "/owners": self._hand_down,
            "/owner-edits": self._hand_down,
            "/cron-jobs": self._check_cron_job,
            **{f"/{name}": self._sign_cron_job for name in CRON_HOOKS},
            "/config": self._check_configuration,
            "/probe": self._note_probe,
        }
        for path, check in checks.items():
            app.router.add_post(path, partial(_handle, check))
        app.router.add_post(f"/{conversion.PATH}", conversion.convert)
        return app

    async def _once_known(self, selected: Callable[[str], bool], request: _Request) -> _Answer:
        await _comes_to_be(selected, request.namespace)
        return await self._queue_job(request)

    async def _check_cron_job(self, request: _Request) -> _Answer:
        """Refuse one whose label misses its Jobs, unless a `default` LocalQueue takes them."""
        if await _comes_to_be(self._catalog.default_queues.__contains__, request.namespace):
            return {"warnings": [BY_DEFAULT]}
        raise _Refused(f"this CronJob {UNQUEUED}; {ON_JOBS}")

    async def _sign_cron_job(self, request: _Request) -> _Answer:
        cron = request.read(request.object)
        return request.answer(cron, request.signed(cron), [])

    async def _queue_job(self, request: _Request) -> _Answer:
        """Suspend a job that is created, or resumed by its user. Only closeknit may start it."""
        sent = request.job(request.object, self._catalog)
        job = await self._apart_from_parent(sent)
        if not opts_in(job, self._catalog):
            passed_over = why_passed_over(job, self._catalog)
            return {"warnings": [passed_over]} if passed_over else {}
        queue = queue_of(job, self._catalog)
        submitted = suspend.as_submitted(job)
        if request.old_object is None:
            _refuse(submitted, why_invalid(submitted, self._catalog))
            # A copy of a running job carries what its admission added.
            edited, warnings = submitted, job_warnings(submitted, self._catalog)
            if short := isinstance(job, Job) and shortfall(job):
                warnings.insert(0, f"{_ONE_NODE}: {short.cause}; {short.fix}")
            if queue and (missing := await self._missing_queue(queue, request.namespace)):
                warnings.insert(0, missing)
        else:
            edited, warnings = job, ["it is queued, and stays suspended until it is admitted"]
        if queue == "":
            warnings.insert(0, f"it stays suspended until it has the label {keys.QUEUE}")
        edited = suspend.in_queue(suspend.queued(edited), queue or "")
        return request.answer(sent, request.signed(edited), warnings)

    async def _missing_queue(self, queue: str, namespace: str) -> str | None:
        """A warning if the LocalQueue does not exist. The job is kept, since it may come later."""
        known = self._catalog.local_queues[namespace]
        if await _comes_to_be(known.__contains__, queue, _WAIT_FOR_QUEUE):
            return None
        hint = "".join(f"; did you mean {each}?" for each in get_close_matches(queue, known, 1))
        return f"it waits until namespace {namespace} has a LocalQueue named {queue}{hint}"

    async def _apart_from_parent(self, job: Object) -> Object:
        """The job, marked as one of its own if it has a parent that is not queued."""
        owner = parent_of(job)
        kind = owner and kinds.find_kind(owner.api_version, owner.kind)
        if not (owner and kind) or kind in kinds.QUEUED_WHOLE:
            return job
        # Read afresh: a replica that does not lead watches no jobs.
        path, named = kind.path(job.metadata.namespace), f"metadata.name={owner.name}"
        for item in await self._client.items(path, {"fieldSelector": named}):
            parent = decode_leniently(kind, item)
            if not (suspend.state_of(parent) or parent_of(parent)):
                return suspend.annotated(job, keys.APART_FROM, owner.uid)
        return job

    async def _gate_pod(self, request: _Request, by_namespace: bool = False) -> _Answer:
        sent = request.pod()
        pod = await with_its_sets_queue(self._client, sent)
        if volcano.would_take(pod, by_namespace):
            pod = volcano.taken_pod(pod)
            if by_namespace and TAKEN_POD not in pod.metadata.annotations:
                return request.answer(sent, pod, [])
        if membership.group_of(pod) is None or membership.is_volcanos(pod):
            return {}
        _refuse(pod, pod_problem(pod, self._catalog))
        # A controller would only log them, once for each pod.
        warnings = [] if pod.metadata.owner else pod_warnings(pod, self._catalog)
        warnings += volcano_warnings(pod) if TAKEN_POD in pod.metadata.annotations else []
        return request.answer(sent, request.signed(membership.gated(pod)), warnings)

    async def _take_volcano_job(self, request: _Request) -> _Answer:
        """Mark a new Volcano Job as closeknit's, and keep the mark when it is applied again."""
        job, before = (
            request.read(request.object),
            request.read(request.old_object or request.object),
        )
        if not (isinstance(job, VolcanoJob) and isinstance(before, VolcanoJob)):
            raise web.HTTPBadRequest(text=f"{request.kind.kind} is not Volcano's Job\n")
        if volcano.is_wrapped(job):
            return {}
        if request.old_object and not volcano.is_taken(before):
            return {"warnings": [f"it {volcano.BEGAN_ELSEWHERE}"]}
        taken = volcano.taken_job(job)
        problem, warnings = review_volcano_job(taken, self._catalog)
        if not (request.old_object and review_volcano_job(before, self._catalog)[0]):
            _refuse(job, problem)
        return request.answer(job, request.signed(taken), warnings)

    async def _replace_plugin(self, request: _Request) -> _Answer:
        """Give a Coscheduling pod to the default scheduler, as closeknit does the gang's part."""
        pod = request.pod()
        return request.answer(pod, membership.without_the_plugin(pod), [])

    async def _hand_down(self, request: _Request) -> _Answer:
        """Pass the queue of a pod owner, such as a Deployment, down to its pod template."""
        owner = request.read(request.object)
        before = request.read(request.old_object or request.object)
        if not (isinstance(owner, pod_owners.PodOwner) and isinstance(before, pod_owners.PodOwner)):
            raise web.HTTPBadRequest(text=f"{request.kind.kind} makes no pods\n")
        edited = pod_owners.handed_down(owner, before)
        if request.old_object is None or not owner_problem(before, self._catalog):
            _refuse(owner, owner_problem(edited, self._catalog))
        return request.answer(owner, request.signed(edited), pod_warnings(edited, self._catalog))

    async def _check_edit(self, request: _Request) -> _Answer:
        """Refuse an edit that makes a job invalid. An invalid one may be mended in steps."""
        before = request.job(request.old_object or {}, self._catalog)
        after = request.job(request.object, self._catalog)
        if opts_in(after, self._catalog) and not why_invalid(before, self._catalog):
            _refuse(after, why_invalid(after, self._catalog))
        kept = as_admitted(before, after, (request.options or _Options()).field_manager)
        ignored = adapter_for(kept).suspended(kept) != adapter_for(after).suspended(after)
        warnings, signed = [_RUNS_ON] if ignored else [], request.signed(kept)
        if submitters.submitter_of(after) not in ("", submitters.submitter_of(signed)):
            warnings.append(
                f"the annotation {keys.SUBMITTER} cannot be changed, so it keeps its value"
            )
        return request.answer(after, signed, warnings)

    async def _check_configuration(self, request: _Request) -> _Answer:
        obj = request.read(request.object)
        kind, trial = kinds.kind_of(obj), EngineSync(Engine())
        if kind == kinds.COHORT:
            # Read afresh: the watch may not have brought the cohort applied just before.
            with suppress(KubeError):
                for item in await self._client.items(kind.path()):
                    with suppress(ObjectError):
                        trial.put(decode(kind, item))
        trial.put(obj)
        if kind == kinds.LOCAL_QUEUE and request.name == keys.DEFAULT and not request.dry_run:
            await self._registration.expect_default_queue(request.namespace)
        queue = trial.value(kinds.CLUSTER_QUEUE, obj.metadata.name)
        idle = [f"{queue.problem}, so it admits nothing"] if queue and queue.problem else []
        return {"warnings": idle + texts(configuration_warnings(obj))}

    async def _note_probe(self, request: _Request) -> _Answer:
        self._registration.note_probe(request.name)
        return {}


async def _comes_to_be(is_known: Callable[[str], bool], name: str, seconds: float = 1.0) -> bool:
    """An object can arrive before a watch has brought its queue, or what selects its namespace."""
    for _ in range(round(100 * seconds)):
        if is_known(name):
            return True
        await asyncio.sleep(0.01)
    return False


def _refuse(obj: Object, problem: str | None) -> None:
    if problem:
        raise _Refused(f"{kinds.describe(obj)}: {problem}")


async def _handle(
    check: Callable[[_Request], Awaitable[_Answer]], call: web.Request
) -> web.Response:
    try:
        request = msgspec.json.decode(await call.read(), type=_Review).request
    except (msgspec.DecodeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"not an AdmissionReview: {error}\n") from None
    try:
        answer = {"allowed": True, **await check(request)}
    except (_Refused, ObjectError) as error:
        answer = {"allowed": False, "status": {"code": 400, "message": plain(str(error))}}
    if warnings := answer.get("warnings"):
        answer["warnings"] = [plain(f"closeknit: {w}") for w in warnings[:_MAX_WARNINGS]]
    review = {
        "apiVersion": "admission.k8s.io/v1",
        "kind": "AdmissionReview",
        "response": {"uid": request.uid, **answer},
    }
    return web.Response(body=msgspec.json.encode(review), content_type="application/json")

"""Creates and deletes a gang's ProvisioningRequests, with the PodTemplates that they name."""

import logging
from typing import Any, TypeAlias

import msgspec

from closeknit.apis import keys, kinds
from closeknit.apis.autoscaling import POD_TEMPLATE, REQUEST, ProvisioningRequest
from closeknit.apis.codec import ObjectError, decode, to_tree
from closeknit.apis.core import PodSpec
from closeknit.apis.meta import OwnerReference
from closeknit.apis.workload import Workload
from closeknit.controller.lifecycle.provisioning import (
    Provisioning,
    Wanted,
    limited,
    own_parameters,
    reserved_at,
)
from closeknit.controller.lifecycle.transitions import Transitions
from closeknit.controller.state.record import GangRecord
from closeknit.install.webhooks import NAME
from closeknit.jobs.injection import further_tolerations
from closeknit.kube import ApiError, Client, Reflector
from closeknit.model import Flavor, PodSetQuota

log = logging.getLogger(__name__)

_Tree: TypeAlias = dict[str, Any]

_TEMPLATE_PREFIX = "ppt-"
_CONTAINERS = ("initContainers", "containers")
_SCHEDULING_FIELDS = ("resources", "nodeSelector", "tolerations", "affinity", "resourceClaims")


class RequestReconciler:
    """The watch of the ProvisioningRequests that closeknit or Kueue made, and their writer."""

    def __init__(self, client: Client, transitions: Transitions, known: Provisioning) -> None:
        self._client, self._transitions, self._known = client, transitions, known
        ours = {"labelSelector": f"{keys.MANAGED}=true"}
        self.reflector = Reflector(client, REQUEST.path(), self, params=ours, optional=True)

    def put(self, namespace: str, name: str, body: bytes | msgspec.Raw) -> None:
        try:
            self._known.put(decode(REQUEST, body))
        except ObjectError as error:
            log.warning("%s", error)

    def delete(self, namespace: str, name: str) -> None:
        self._known.delete(namespace, name)

    async def reconcile(self, record: GangRecord) -> None:
        """Call it once the record's status has been written."""
        for request in self._known.surplus(record):
            await self._delete(request)
        try:
            for wanted in self._known.missing(record):
                await self._create(record, wanted)
        except ApiError as error:
            hint = " Is the autoscaler's CRD installed?" if error.status == 404 else ""
            text = f"Its ProvisioningRequest cannot be created: {error}{hint}"
            if record.request_error != text:
                record.request_error = text
                self._transitions.wake(record.key)
            raise
        record.request_error = ""

    async def _delete(self, request: ProvisioningRequest) -> None:
        meta = request.metadata
        await self._client.delete(REQUEST.path(meta.namespace, meta.name), meta.uid)
        for name in (each.pod_template_ref.name for each in request.spec.pod_sets):
            try:
                if name.startswith(_TEMPLATE_PREFIX):
                    await self._client.request("DELETE", POD_TEMPLATE.path(meta.namespace, name))
            except ApiError as error:
                if error.status != 404:
                    raise

    async def _create(self, record: GangRecord, wanted: Wanted) -> None:
        workload, admission, stamp = record.workload, record.admission, reserved_at(record)
        if workload is None or admission is None:
            return
        # The record holds only those fields of the templates that closeknit reads.
        stored = msgspec.json.decode(await self._client.request("GET", kinds.path_of(workload)))
        templates = {e.get("name", keys.MAIN): e["template"] for e in stored["spec"]["podSets"]}
        groups: list[tuple[str, _Tree, int]] = []
        for share in admission.quota.pod_sets:
            if share.count and share.pod_set in templates and wanted.config.covers(share.requests):
                template = self._as_admitted(record, share, templates[share.pod_set])
                _join(groups, (share.pod_set, template, share.count), wanted.config.merge_policy)
        pod_sets = []
        for pod_set, template, count in groups:
            name = limited(f"{_TEMPLATE_PREFIX}{wanted.name}-{pod_set}")
            await self._apply_template(workload, name, template)
            pod_sets.append({"podTemplateRef": {"name": name}, "count": count})
        body = {
            "apiVersion": REQUEST.api_version,
            "kind": REQUEST.name,
            "metadata": _metadata(workload, wanted.name)
            | {"annotations": {keys.RESERVED_AT: stamp}},
            "spec": {
                "provisioningClassName": wanted.config.class_name,
                "parameters": {**wanted.config.parameters, **own_parameters(record)},
                "podSets": pod_sets,
            },
        }
        if record.admission is admission:
            namespace = workload.metadata.namespace
            self.put(
                namespace, wanted.name, await self._client.create(REQUEST.path(namespace), body)
            )
            record.queue_event("ProvisioningRequestCreated", f"Asked for nodes in {wanted.name}.")

    async def _apply_template(self, workload: Workload, name: str, template: _Tree) -> None:
        path = POD_TEMPLATE.path(workload.metadata.namespace, name)
        body = {"apiVersion": "v1", "kind": POD_TEMPLATE.name, "template": template}
        await self._client.request(
            "PATCH",
            f"{path}?fieldManager={NAME}&force=true",
            body | {"metadata": _metadata(workload, name)},
            content_type="application/apply-patch+yaml",
        )

    def _as_admitted(self, record: GangRecord, share: PodSetQuota, template: _Tree) -> _Tree:
        """The template as its pods will be. The API server fills in a pod, but not a template."""
        spec, find = template["spec"], self._transitions.engine.flavor
        flavors = list(filter(None, map(find, sorted({*share.flavors.values()}))))
        asked = (each for each in record.gang.pod_sets if each.name == share.pod_set)
        flavors += (Flavor("", tolerations=each.nodes.implied) for each in asked)
        labels = {key: value for flavor in flavors for key, value in flavor.node_labels.items()}
        spec["nodeSelector"] = labels | (spec.get("nodeSelector") or {})
        offered = to_tree(further_tolerations(PodSpec(), flavors))
        spec["tolerations"] = [*(spec.get("tolerations") or ()), *offered]
        spec.pop("schedulingGates", None)
        for container in (each for field in _CONTAINERS for each in spec.get(field) or ()):
            container.setdefault("image", "pause")  # A pod group's Workload names none.
            resources = container.setdefault("resources", {})
            resources["requests"] = resources.get("limits", {}) | resources.get("requests", {})
        return template


def _join(
    groups: list[tuple[str, _Tree, int]], new: tuple[str, _Tree, int], by: str | None
) -> None:
    """Add a pod set, as a part of an earlier one where the merge policy finds them alike."""
    for at, (name, template, count) in enumerate(groups if by else ()):
        alike = by != "IdenticalPodTemplates" and _needs(template) == _needs(new[1])
        if alike or template == new[1]:
            groups[at] = name, template, count + new[2]
            return
    groups.append(new)


def _needs(template: _Tree) -> list[object]:
    spec = template["spec"]
    requests = [[each["resources"]["requests"] for each in spec.get(f) or ()] for f in _CONTAINERS]
    return [requests, *map(spec.get, _SCHEDULING_FIELDS)]


def _metadata(workload: Workload, name: str) -> _Tree:
    kind, meta = kinds.WORKLOAD, workload.metadata
    owner = OwnerReference(kind.api_version, kind.name, meta.name, meta.uid, controller=True)
    return {"name": name, "labels": {keys.MANAGED: "true"}, "ownerReferences": [to_tree(owner)]}

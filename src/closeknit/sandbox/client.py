"""A blocking API client that takes Kubernetes objects by kind, as plain dicts.

It shares no code with the controller's client, so that tests see the cluster independently.
"""

import builtins
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple, TypeAlias
from urllib.parse import urlencode

import yaml

from closeknit.sandbox.connection import Connection
from closeknit.sandbox.errors import ApiError, SandboxError

Object: TypeAlias = dict[str, Any]

MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"
JOB_NAME_LABEL = "batch.kubernetes.io/job-name"

_DISCOVERY = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList"
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class Resource(NamedTuple):
    """A kind that the API server serves, as discovery describes it."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool
    verbs: tuple[str, ...]

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str | None = None, name: str = "", subresource: str = "") -> str:
        root = "/apis" if self.group else "/api"
        scope = f"namespaces/{namespace}" if self.namespaced and namespace else ""
        parts = (root, self.api_version, scope, self.plural, name, subresource)
        return "/".join(filter(None, parts))


class Client:
    """A client for a sandbox's API server.

    A kind is `Job`, or `batch/v1/Job` to choose among several of one name.
    """

    connection: Connection

    def __init__(self) -> None:
        self._resources: dict[str, Resource] = {}

    def discover(self) -> builtins.list[Resource]:
        """Every kind that the server has now, preferred versions first."""
        found = [
            resource
            for root in ("/api", "/apis")
            for group in self.connection.request("GET", root, accept=_DISCOVERY)["items"]
            for resource in _resources_of(group)
        ]
        self._resources = {
            name: resource
            for resource in reversed(found)
            for name in (resource.kind, f"{resource.api_version}/{resource.kind}")
        }
        return found

    def resource(self, kind: str) -> Resource:
        if kind not in self._resources:
            self.discover()
        if kind not in self._resources:
            raise SandboxError(f"the API server has no kind {kind}; is its CRD applied?")
        return self._resources[kind]

    def get(self, kind: str, name: str, namespace: str = "default") -> Object:
        found: Object = self.connection.request("GET", self.resource(kind).path(namespace, name))
        return found

    def find(self, kind: str, name: str, namespace: str = "default") -> Object | None:
        """Like `get`, but None where there is no such object."""
        return next(iter(self.list(kind, namespace, fields=f"metadata.name={name}")), None)

    def list(
        self, kind: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Object]:
        """The objects of a kind, in every namespace unless one is named."""
        query = urlencode({"labelSelector": labels, "fieldSelector": fields})
        reply = self.connection.request("GET", f"{self.resource(kind).path(namespace)}?{query}")
        return reply["items"] or []

    def pods(self, job: str, namespace: str = "default") -> builtins.list[Object]:
        return self.list("Pod", namespace, labels=f"{JOB_NAME_LABEL}={job}")

    def create(self, obj: Object) -> Object:
        """Create an object. A misspelt field is an error."""
        path = self.resource(_kind_of(obj)).path(obj["metadata"].get("namespace", "default"))
        created: Object = self.connection.request("POST", f"{path}?fieldValidation=Strict", obj)
        return created

    def create_all(self, objects: Iterable[Object]) -> builtins.list[Object]:
        """Create objects in parallel, in no particular order."""
        pool = ThreadPoolExecutor(8)
        try:
            return list(pool.map(self.create, objects))
        finally:
            pool.shutdown(cancel_futures=True)

    def apply(self, *sources: Object | Iterable[Object] | str) -> builtins.list[Object]:
        """Create objects in order, merging into those that exist. A string is YAML."""
        return [self._create_or_merge(obj) for obj in objects_in(*sources)]

    def patch(
        self,
        kind: str,
        name: str,
        patch: object,
        namespace: str = "default",
        *,
        subresource: str = "",
        content_type: str = MERGE_PATCH,
    ) -> Object:
        path = self.resource(kind).path(namespace, name, subresource)
        patched: Object = self.connection.request("PATCH", path, patch, content_type=content_type)
        return patched

    def delete(
        self, kind: str, name: str, namespace: str = "default", *, grace: int | None = None
    ) -> None:
        """Delete an object as kubectl does: what it owns is collected afterwards."""
        options = {"propagationPolicy": "Background", "gracePeriodSeconds": grace}
        self.connection.request("DELETE", self.resource(kind).path(namespace, name), options)

    def delete_all(self, kind: str, namespace: str = "default") -> None:
        options = {"propagationPolicy": "Background"}
        self.connection.request("DELETE", self.resource(kind).path(namespace), options)

    def _create_or_merge(self, obj: Object) -> Object:
        try:
            return self.create(obj)
        except ApiError as error:
            if error.status != 409:
                raise
        meta = obj["metadata"]
        return self.patch(_kind_of(obj), meta["name"], obj, meta.get("namespace", "default"))


def _kind_of(obj: Object) -> str:
    return f"{obj['apiVersion']}/{obj['kind']}"


def objects_in(*sources: Object | Iterable[Object] | str) -> Iterator[Object]:
    for source in sources:
        if isinstance(source, str):
            source = filter(None, yaml.load_all(source, _LOADER))
        for obj in [source] if isinstance(source, dict) else source:
            yield from obj["items"] if obj["kind"] == "List" else [obj]


def _resources_of(group: Object) -> Iterator[Resource]:
    for version in group["versions"]:
        api_version = f"{group['metadata'].get('name', '')}/{version['version']}".lstrip("/")
        for entry in version.get("resources", ()):
            kind, namespaced = entry["responseKind"]["kind"], entry["scope"] == "Namespaced"
            yield Resource(api_version, kind, entry["resource"], namespaced, tuple(entry["verbs"]))

"""Empties a sandbox at once, so that many tests can share one."""

from collections.abc import Iterator
from contextlib import suppress

from closeknit.sandbox.client import Client, Object, Resource
from closeknit.sandbox.errors import ApiError

# CRDs stay because they are slow to apply; the API server makes the others by itself, over time.
_KEPT_KINDS = frozenset(
    {
        "APIService",
        "CustomResourceDefinition",
        "Endpoints",
        "FlowSchema",
        "IPAddress",
        "PriorityLevelConfiguration",
        "ServiceCIDR",
    }
)
_SYSTEM_NAMESPACES = ("default", "kube-node-lease", "kube-public", "kube-system")


def sweep(client: Client) -> None:
    """Delete everything that the API server did not make, finalizers notwithstanding."""
    resources = {
        (resource.group, resource.kind): resource
        for resource in reversed(client.discover())
        if "deletecollection" in resource.verbs
        and resource.kind not in _KEPT_KINDS
        and resource.api_version != "events.k8s.io/v1"  # The core group serves the same events.
    }
    # Webhooks go first, since nobody answers them now, and pods after whatever makes them.
    left = sorted(resources.values(), key=lambda each: "Webhook" not in each.kind)
    last = [client.resource("Pod"), client.resource("Event")]
    left = [resource for resource in left if resource not in last]
    while swept := [resource for resource in left + last if _sweep_kind(client, resource)]:
        left = [resource for resource in swept if resource not in last]
    for namespace in _foreign(client, client.resource("Namespace")):
        _remove_namespace(client, namespace["metadata"]["name"])
    client.patch("Namespace", "default", {"metadata": {"labels": None}})


def _foreign(client: Client, resource: Resource) -> Iterator[Object]:
    for obj in client.list(f"{resource.api_version}/{resource.kind}"):
        metadata = obj["metadata"]
        if not (
            metadata.get("namespace") in _SYSTEM_NAMESPACES[1:]
            or "kubernetes.io/bootstrapping" in metadata.get("labels", ())
            or (resource.kind == "Namespace" and metadata["name"] in _SYSTEM_NAMESPACES)
            or (resource.kind == "PriorityClass" and metadata["name"].startswith("system-"))
            or (resource.kind == "Service" and metadata["name"] == "kubernetes")
        ):
            yield obj


def _sweep_kind(client: Client, resource: Resource) -> bool:
    """Whether there was anything to delete."""
    kind = f"{resource.api_version}/{resource.kind}"
    found = [obj["metadata"] for obj in _foreign(client, resource)]
    for metadata in found:
        name, namespace = metadata["name"], metadata.get("namespace", "")
        with suppress(ApiError):  # A controller got there first; the next pass tells.
            client.delete(kind, name, namespace, grace=0)
            if metadata.get("finalizers"):
                client.patch(kind, name, {"metadata": {"finalizers": None}}, namespace)
    return bool(found)


def _remove_namespace(client: Client, name: str) -> None:
    """It is empty, so the namespace controller's five-second pause can be spared."""
    path = client.resource("Namespace").path(name=name, subresource="finalize")
    while client.find("Namespace", name):
        with suppress(ApiError):
            client.delete("Namespace", name)
            namespace = client.patch("Namespace", name, {"metadata": {"finalizers": None}})
            client.connection.request("PUT", path, {**namespace, "spec": {}})

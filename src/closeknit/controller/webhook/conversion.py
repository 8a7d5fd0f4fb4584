"""Stands in for the conversion webhook of Kueue's CRDs, so that v1beta1 manifests still apply.

Objects are stored as v1beta2, and the API server calls this only when another version is involved.
So reads of v1beta2 never depend on closeknit being up.
"""

import json
import logging

import msgspec
from aiohttp import web

from closeknit.apis import keys, kinds
from closeknit.apis.meta import Meta, Wire
from closeknit.apis.version_upgrade import CONVERTED, downgrade, upgrade
from closeknit.install.crds import Manifest
from closeknit.install.webhooks import client_config
from closeknit.kube import Client, Reflector

log = logging.getLogger(__name__)

PATH = "convert"
CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
FORMER = f"{keys.OURS}former-conversion"
"""The annotation in which a CRD keeps the `spec.conversion` that closeknit replaced."""

_MAX_BYTES = 64 * 2**20
"""A review may hold a whole list of objects."""
_STORED = kinds.WORKLOAD.api_version


async def convert(call: web.Request) -> web.Response:
    """Answer a ConversionReview."""
    try:
        review = msgspec.json.decode(await call.clone(client_max_size=_MAX_BYTES).read())
        request = review.pop("request")
        objects = [_converted(each, request["desiredAPIVersion"]) for each in request["objects"]]
        answer = {"uid": request["uid"], "convertedObjects": objects}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise web.HTTPBadRequest(text=f"cannot convert: {error!r}\n") from None
    review["response"] = answer | {"result": {"status": "Success"}}
    return web.Response(body=msgspec.json.encode(review), content_type="application/json")


def _converted(obj: Manifest, version: str) -> Manifest:
    if obj["apiVersion"] != version:
        (upgrade if version == _STORED else downgrade)(obj["kind"], obj)
    return obj | {"apiVersion": version}


class _Version(Wire, frozen=True):
    served: bool = False


class _Spec(Wire, frozen=True):
    versions: tuple[_Version, ...] = ()
    conversion: Manifest = msgspec.field(default_factory=dict)


class _Crd(Wire, frozen=True):
    metadata: Meta
    spec: _Spec


class Conversions:
    """Watches Kueue's CRDs, and points those that serve an older version at this webhook."""

    def __init__(self, client: Client) -> None:
        self._crds: dict[str, _Crd] = {}
        self.reflectors = [
            Reflector(client, CRDS, self, {"fieldSelector": f"metadata.name={name}"})
            for name in CONVERTED
        ]

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None:
        self._crds[name] = msgspec.json.decode(body, type=_Crd)

    def delete(self, namespace: str, name: str) -> None:
        self._crds.pop(name, None)

    async def take_over(self, client: Client, target: Manifest) -> None:
        """`target` is a clientConfig without its path."""
        called = msgspec.to_builtins(client_config(target, PATH))
        webhook = {"clientConfig": called, "conversionReviewVersions": ["v1"]}
        wanted = {"strategy": "Webhook", "webhook": webhook}
        for name, crd in list(self._crds.items()):
            current = crd.spec.conversion
            if sum(each.served for each in crd.spec.versions) > 1 and current != wanted:
                former = crd.metadata.annotations.get(FORMER, json.dumps(current))
                await _set(client, crd, wanted, former)
                if self._crds.get(name) is crd:  # The watch will bring the new version.
                    del self._crds[name]
                log.info("Converting the older versions of %s", name)


async def give_back_conversion(client: Client) -> None:
    """Put back the conversion that each CRD had before closeknit took it over."""
    for name in CONVERTED:
        if body := await client.get(f"{CRDS}/{name}"):
            crd = msgspec.json.decode(body, type=_Crd)
            if former := crd.metadata.annotations.get(FORMER):
                await _set(client, crd, json.loads(former), None)


async def _set(client: Client, crd: _Crd, conversion: Manifest, former: str | None) -> None:
    """A merge patch would mix the two conversions, so this replaces the field whole."""
    notes = crd.metadata.annotations | {FORMER: former}
    changes = {
        "/metadata/resourceVersion": crd.metadata.resource_version,
        "/metadata/annotations": {key: text for key, text in notes.items() if text is not None},
        "/spec/conversion": conversion,
    }
    patch = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
    path = f"{CRDS}/{crd.metadata.name}"
    await client.request("PATCH", path, patch, content_type="application/json-patch+json")

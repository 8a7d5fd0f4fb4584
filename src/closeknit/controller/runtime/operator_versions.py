"""Watches the job kinds' CRDs, to learn which of their operators are too old."""

from collections.abc import Callable
from dataclasses import dataclass

import msgspec

from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object
from closeknit.jobs.versions import checked_kinds, crd_name, why_unsupported
from closeknit.kube import Client, Reflector

_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"

Listener = Callable[[Kind[Object], str | None], None]
"""Takes a kind, and why its operator is not supported, or None."""


def crd_reflectors(client: Client, listener: Listener) -> list[Reflector]:
    """One for each kind, since a cluster's other CRDs are many and large."""
    return [
        Reflector(
            client,
            _CRDS,
            _Handler(kind, listener),
            {"fieldSelector": f"metadata.name={crd_name(kind)}"},
        )
        for kind in checked_kinds()
    ]


@dataclass(frozen=True)
class _Handler:
    kind: Kind[Object]
    listener: Listener

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None:
        self.listener(self.kind, why_unsupported(self.kind, body))

    def delete(self, namespace: str, name: str) -> None:
        self.listener(self.kind, None)

"""Connects the watches of many kinds to one handler. One bad object never stops the others."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Protocol

import msgspec

from closeknit.apis.codec import ObjectError
from closeknit.apis.kinds import Kind, may_be_absent
from closeknit.apis.meta import Object
from closeknit.convert.workloads.unreadable import refusal_warning
from closeknit.kube import Client, Reflector

log = logging.getLogger(__name__)


class KindHandler(Protocol):
    """Receives the changes to objects of several kinds. What it raises is logged."""

    def put(self, kind: Kind[Object], namespace: str, name: str, body: msgspec.Raw) -> None: ...

    def delete(self, kind: Kind[Object], namespace: str, name: str) -> None: ...


def reflector_for(client: Client, kind: Kind[Object], handler: KindHandler) -> Reflector:
    """A reflector of one kind in all namespaces, in whichever API version the cluster serves."""
    events, optional = _Events(handler, kind), may_be_absent(kind)
    return Reflector(client, kind.path(), events, optional=optional, older=kind.older_paths())


@dataclass(frozen=True)
class _Events:
    handler: KindHandler
    kind: Kind[Object]

    def put(self, namespace: str, name: str, body: msgspec.Raw) -> None:
        with self._logging_failure(name):
            self.handler.put(self.kind, namespace, name, body)

    def delete(self, namespace: str, name: str) -> None:
        with self._logging_failure(name):
            self.handler.delete(self.kind, namespace, name)

    @contextmanager
    def _logging_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except ObjectError as error:
            log.warning("%s", refusal_warning(error).text)
        except Exception:
            log.exception("Unexpected failure on %s %s", self.kind.name, name)

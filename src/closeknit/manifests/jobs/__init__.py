"""One small adapter for each kind of job."""

from typing import Any

from closeknit.manifests.jobs.adapter import Adapter
from closeknit.manifests.jobs.batch import BatchJob
from closeknit.manifests.wire import Object

ADAPTERS: tuple[Adapter[Any], ...] = (BatchJob(),)

_BY_STRUCT = {adapter.kind.struct: adapter for adapter in ADAPTERS}


def adapter_for(job: Object) -> Adapter[Any]:
    return _BY_STRUCT[type(job)]


def is_job(obj: Object) -> bool:
    return type(obj) in _BY_STRUCT

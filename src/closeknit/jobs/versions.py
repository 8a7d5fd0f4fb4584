"""The oldest operator of each kind that closeknit supports, as told from the kind's CRD.

The API server silently drops a field that a CRD lacks. Without these checks, a job of an older
operator would lose its suspension or its gate, and start outside the queue.
"""

from typing import NamedTuple

import msgspec

from closeknit.apis import kinds
from closeknit.apis.kinds import Kind
from closeknit.apis.meta import Object


class _Oldest(NamedTuple):
    release: str
    field: str
    """A field that came with that release."""


OLDEST: dict[Kind[Object], _Oldest] = {
    kinds.JOB_SET: _Oldest("JobSet 0.8", "spec.replicatedJobs.dependsOn"),
    kinds.TRAIN_JOB: _Oldest("Kubeflow Trainer 2.2", "spec.runtimePatches"),
    kinds.PYTORCH_JOB: _Oldest("the training operator 1.7", "spec.runPolicy.suspend"),
    kinds.MPI_JOB: _Oldest("mpi-operator 0.5", "spec.runLauncherAsWorker"),
    kinds.RAY_JOB: _Oldest("KubeRay 1.1", "spec.submissionMode"),
    kinds.RAY_CLUSTER: _Oldest("KubeRay 1.1", "spec.suspend"),
    kinds.RAY_SERVICE: _Oldest("KubeRay 1.7", "spec.suspend"),
    **dict.fromkeys(
        (kinds.TF_JOB, kinds.PADDLE_JOB, kinds.XGBOOST_JOB),
        _Oldest("the training operator 1.7", "spec.runPolicy.suspend"),
    ),
    kinds.APP_WRAPPER: _Oldest("AppWrapper 1.0.1", "spec.components.podSetInfos.schedulingGates"),
    kinds.SPARK_APPLICATION: _Oldest("the Spark operator 2.4", "spec.suspend"),
}


class _Schema(msgspec.Struct, rename={"open": "x-kubernetes-preserve-unknown-fields"}):
    properties: dict[str, msgspec.Raw] = {}
    items: "_Schema | None" = None
    open: bool = False


class _Version(msgspec.Struct):
    name: str
    schema: dict[str, _Schema]


class _Spec(msgspec.Struct):
    versions: list[_Version]


class _Definition(msgspec.Struct):
    spec: _Spec


def checked_kinds() -> list[Kind[Object]]:
    """The kinds whose CRDs are read."""
    return [*OLDEST, *kinds.in_house()]


def crd_name(kind: Kind[Object]) -> str:
    return f"{kind.plural}.{kind.group}"


def why_unsupported(kind: Kind[Object], crd: bytes | msgspec.Raw) -> str | None:
    """Why no job of the kind can be queued under this CRD, with the fix, or None."""
    own = kind.description.suspend if kind.description else ""
    release, field = OLDEST.get(kind, ("", own))
    for version in msgspec.json.decode(crd, type=_Definition).spec.versions:
        if version.name == kind.versions[0] and not _keeps(
            version.schema["openAPIV3Schema"], field
        ):
            if not release:
                return f"the CRD {crd_name(kind)} has no {field}; correct its JobKind's suspend"
            return (
                f"its operator is too old, as the CRD {crd_name(kind)} has no {field}; "
                f"install {release} or later, with its CRDs"
            )
    return None


def _keeps(schema: _Schema, field: str) -> bool:
    for name in field.split("."):
        schema = schema.items or schema
        if name not in schema.properties:
            return schema.open
        schema = msgspec.json.decode(schema.properties[name], type=_Schema)
    return True

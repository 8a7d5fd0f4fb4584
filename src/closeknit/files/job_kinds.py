"""Takes in the descriptions of in-house job kinds, so that their jobs can be read."""

import msgspec

from closeknit.apis import job_kinds, kinds
from closeknit.apis.codec import decode, naming
from closeknit.apis.job_kinds import JobKind
from closeknit.apis.scalars import FieldError
from closeknit.errors import InputError
from closeknit.files.inventory import Inventory, Source

_TAKEN = {"DaemonSet", *(kind.name for kind in kinds.READABLE)}
"""Owner references and admission policies tell kinds apart by name alone."""


def add_job_kind(obj: JobKind, source: Source, inventory: Inventory) -> None:
    """It replaces an earlier description of the same kind. Raises ObjectError."""
    with naming(obj):
        for field in obj.metadata.unknown_fields:
            raise FieldError("", f"unknown field {field}")
        job_kinds.check(obj.spec)
        if obj.spec.kind in _TAKEN:
            raise FieldError("spec.kind", f"closeknit already reads a kind named {obj.spec.kind}")
    inventory.add(obj, source)
    use_job_kinds(inventory)


def take_job_kinds(listed: str, source: Source, inventory: Inventory) -> None:
    """Add a JSON list of specs, as an installation keeps them. Raises InputError."""
    try:
        for spec in msgspec.json.decode(listed, type=list[dict[str, object]]):
            document = {"metadata": {"name": str(spec.get("plural", ""))}, "spec": spec}
            add_job_kind(decode(kinds.JOB_KIND, document), source, inventory)
    except (msgspec.DecodeError, InputError) as error:
        raise InputError(f"{source.name}: {error}") from None


def use_job_kinds(inventory: Inventory) -> None:
    """Make the inventory's JobKinds the in-house kinds."""
    latest = {each.spec.kind: each.spec for each in inventory.of(kinds.JOB_KIND)}
    kinds.use_in_house(latest.values())

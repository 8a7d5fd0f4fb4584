"""The SchedulerPolicy's link rates to the model."""

from collections.abc import Iterator, Sequence

from closeknit.manifests import wire_policy as wire
from closeknit.manifests.scalars import FieldError, shown
from closeknit.manifests.topology_requests import check_label_key
from closeknit.model import HOSTNAME
from closeknit.model.bandwidth import LINK_PRESETS, LinkRates


def to_link_rates(entries: Sequence[wire.LinkRates]) -> Iterator[LinkRates]:
    """Raises FieldError."""
    for index, entry in enumerate(entries):
        field = f"spec.linkRates[{index}]"
        if any(earlier.flavor == entry.flavor for earlier in entries[:index]):
            raise FieldError(f"{field}.flavor", "an earlier entry covers the same; name another")
        yield _rates(entry, field)


def _rates(entry: wire.LinkRates, field: str) -> LinkRates:
    preset = LINK_PRESETS.get(entry.preset or "")
    if entry.preset and preset is None:
        known = ", ".join(LINK_PRESETS)
        raise FieldError(f"{field}.preset", f"{shown(entry.preset)} is not one of {known}")
    if preset is None:
        if not (entry.gpu_link and entry.network):
            raise FieldError(field, "give a preset, or both gpuLinkGBps and networkGBps")
        preset = LinkRates(entry.gpu_link, entry.network)
    level = entry.nvlink_level and check_label_key(entry.nvlink_level, f"{field}.nvlinkLevel")
    for index, uplink in enumerate(entry.uplinks):
        check_label_key(uplink.level, f"{field}.uplinks[{index}].level")
    return LinkRates(
        gpu_link=entry.gpu_link or preset.gpu_link,
        network=entry.network or preset.network,
        multi_node=level != HOSTNAME if level else preset.multi_node,
        nvlink_level=level,
        uplinks=tuple((uplink.level, uplink.rate) for uplink in entry.uplinks),
        flavor=entry.flavor,
    )

"""Converts a SchedulerPolicy's link rates to the model, and a bandwidth estimate to a status."""

from collections.abc import Iterator, Sequence

from closeknit.apis import policy as wire
from closeknit.apis import workload
from closeknit.apis.scalars import FieldError, shown
from closeknit.convert.objects.topology_requests import check_label_key
from closeknit.model import HOSTNAME
from closeknit.model.bandwidth import LINK_PRESETS, Bandwidth, LinkRates


def to_link_rates(entries: Sequence[wire.LinkRates]) -> Iterator[LinkRates]:
    """Convert `spec.linkRates`. Raises FieldError."""
    for index, entry in enumerate(entries):
        field = f"spec.linkRates[{index}]"
        if any(earlier.flavor == entry.flavor for earlier in entries[:index]):
            raise FieldError(f"{field}.flavor", "an earlier entry covers the same; name another")
        yield _rates(entry, field)


def write_bandwidth(bandwidth: Bandwidth) -> workload.Bandwidth | None:
    found = bandwidth.estimate
    if found is None:
        return None
    figures = (found.slowest_link, found.all_reduce, found.best_all_reduce, found.penalty)
    link, bus, best, penalty = (round(float(each), 3) for each in figures)
    return workload.Bandwidth(link, bus, best, penalty, bandwidth.rates_message())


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

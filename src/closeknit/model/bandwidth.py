"""Link rates, and what a placement can expect of them. Rates are GB/s, one way, for each GPU."""

from msgspec import Struct

from closeknit.model.text import listing, plural, short_level


class LinkRates(Struct, frozen=True):
    """The speeds of one kind of hardware's GPU links and network."""

    gpu_link: float
    """Inside one NVLink group, or one PCIe box."""
    network: float
    """A GPU's share of its node's NICs."""
    multi_node: bool = False
    """Whether an NVLink group is larger than a node."""
    nvlink_level: str | None = None
    """Where it is, its level. None means the narrowest above the node."""
    uplinks: tuple[tuple[str, float], ...] = ()
    """Levels whose domains can be left only at a lower rate than `network`."""
    flavor: str | None = None
    """None covers every flavor that has no rates of its own."""


LINK_PRESETS = {
    "gb200-nvl72": LinkRates(900, 50, multi_node=True),
    "h100-infiniband": LinkRates(450, 50),
    "a100-infiniband": LinkRates(300, 25),
    "pcie-gen5": LinkRates(64, 12.5),
    "pcie-gen4": LinkRates(32, 6.25),
}


class Estimate(Struct, frozen=True):
    """The bandwidth that a placement can expect, beside the best that its pods could get."""

    slowest_link: float
    all_reduce: float
    """Bus bandwidth for large messages, as nccl-tests reports it."""
    best_all_reduce: float
    """For the same pods in their best shape on the idle cluster."""

    @property
    def penalty(self) -> float:
        return 1 - self.all_reduce / self.best_all_reduce


class Bandwidth(Struct, frozen=True):
    """How widely a placement is spread, and how fast it should be."""

    span: tuple[tuple[str, int], ...]
    """How many domains of each level hold its GPUs, widest first, ending with the nodes."""
    estimate: Estimate | None = None
    """None with no link rates, and for a lone GPU."""

    def message(self) -> str:
        text = f"It spans {listing([plural(n, short_level(level)) for level, n in self.span], 17)}."
        return f"{text} {self.rates_message()}".rstrip()

    def rates_message(self) -> str:
        found = self.estimate
        if found is None:
            return ""
        verdict = "the best possible"
        if found.penalty > 0:
            verdict = f"{found.penalty:.0%} below the best shape's {found.best_all_reduce:g}"
        return (
            f"Slowest link: {found.slowest_link:g} GB/s a GPU. "
            f"Estimated all-reduce: {found.all_reduce:g} GB/s, {verdict}."
        )

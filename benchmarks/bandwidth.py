"""The bandwidth estimate beside measured nccl-tests runs. Prints the table of docs/bandwidth.md."""

import argparse
from pathlib import Path

from closeknit.engine import Engine
from closeknit.model import (
    Admission,
    FrozenMap,
    Node,
    PodSetPlacement,
    PodSetQuota,
    Policy,
)
from closeknit.model.bandwidth import LINK_PRESETS, LinkRates
from closeknit.simulator.cluster import GPU

GOAL = 0.15
A100, H100 = LINK_PRESETS["a100-infiniband"], LINK_PRESETS["h100-infiniband"]
# Two 100 Gb/s NICs for eight GPUs, and six NVLinks of 25 GB/s.
DGX_1 = LinkRates(gpu_link=150, network=2 * 12.5 / 8)

RUNS = (
    # Every node has 8 GPUs. A measurement is a log in data/health, or a published figure.
    ("8 A100", 1, A100, "nccl-allreduce-a100-1node.log"),
    ("2 x 8 A100, HDR InfiniBand", 2, A100, "nccl-allreduce-ib-k8s.excerpt.log"),
    ("4 x 8 A100, HDR InfiniBand", 4, A100, "nccl-allreduce-slurm.excerpt.log"),
    ("2 x 8 V100, 2 x 100 Gb/s RoCE", 2, DGX_1, "nccl-allreduce-roce-k8s.excerpt.log"),
    ("8 H100, ring", 1, H100, 370.0),
    ("4 x 8 H100, 8 x 400 Gb/s", 4, H100, 320.0),
    ("8 H100, NVLink SHARP", 1, H100, "nccl-allreduce-dgxc.excerpt.log"),
    ("2 x 8 H100, 3,200 Gb/s EFA", 2, H100, "nccl-allreduce-efa-mpi-prefix.excerpt.log"),
)


def estimated(count: int, rates: LinkRates) -> float:
    engine, gpus = Engine(), FrozenMap({GPU: 8})
    names = tuple(f"n{index}" for index in range(count))
    for name in names:
        engine.put(Node(name, FrozenMap(), gpus))
    engine.put(Policy(link_rates=(rates,)))
    share = PodSetQuota("main", count, gpus, FrozenMap()), PodSetPlacement(names)
    return engine.bandwidth(Admission.of("q", (share,), 0)).estimate.all_reduce


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    shared = Path(__file__).resolve().parents[2] / "shared"
    parser.add_argument("--data", type=Path, default=shared, help="holds data/health")
    logs = parser.parse_args().data / "data/health"
    print("| Run | Measured, GB/s | Estimated | Error | Within 15% |\n|---|---|---|---|---|")
    for name, nodes, rates, source in RUNS:
        real = source if isinstance(source, float) else measured(logs / source)
        ours = estimated(nodes, rates)
        error = ours / real - 1
        verdict = "yes" if abs(error) <= GOAL else "**no**"
        print(f"| {name} | {real:.1f} | {ours:.1f} | {error:+.0%} | {verdict} |")


def measured(log: Path) -> float:
    """The out-of-place bus bandwidth at the largest message: sixth from the end of its row."""
    rows = [line.split() for line in log.read_text().splitlines() if " float " in line]
    return float(rows[-1][-6])


if __name__ == "__main__":
    main()

"""Data-parallel training of a small network, which the suite runs under torchrun.

/shared stands for a cluster's file system. Rank 0 keeps a checkpoint there, adds a line to `steps`
for each step, and ends the run once the file `finish` exists.
"""

import json
import time
from datetime import timedelta
from pathlib import Path

import torch
from torch import distributed, nn

SHARED = Path("/shared")
CHECKPOINT = SHARED / "checkpoint.pt"
CHECKPOINT_EVERY = 10
PEER_TIMEOUT = timedelta(seconds=20)
"""A machine that loses power closes no connection, so its peers notice only by a timeout."""


def batch(step, rank):
    """It depends on the step alone, so a step that is repeated gives the same loss."""
    inputs = torch.randn(64, 8, generator=torch.Generator().manual_seed(2 * step + rank))
    return inputs, inputs.sum(dim=1, keepdim=True).tanh()


def main():
    distributed.init_process_group("gloo", timeout=PEER_TIMEOUT)
    rank, started = distributed.get_rank(), time.time()
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 1))
    optimizer = torch.optim.SGD(network.parameters(), lr=0.05, momentum=0.9)
    step = 0
    if CHECKPOINT.exists():
        saved = torch.load(CHECKPOINT)
        network.load_state_dict(saved["network"])
        optimizer.load_state_dict(saved["optimizer"])
        step = saved["step"]
    model = nn.parallel.DistributedDataParallel(network)

    finish = torch.zeros(1)
    while not finish:
        step += 1
        inputs, targets = batch(step, rank)
        optimizer.zero_grad()
        loss = nn.functional.mse_loss(model(inputs), targets)
        loss.backward()
        optimizer.step()
        if rank == 0:
            line = {"run": started, "step": step, "loss": loss.item(), "time": time.time()}
            with (SHARED / "steps").open("a") as steps:
                print(json.dumps(line), file=steps)
            if step % CHECKPOINT_EVERY == 0:
                state = {"network": network.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save({**state, "step": step}, partial := SHARED / "partial")
                partial.rename(CHECKPOINT)
            finish.fill_((SHARED / "finish").exists())
        distributed.broadcast(finish, 0)
        time.sleep(0.2)
    distributed.destroy_process_group()


main()

"""The seeded fault test. `make faults` runs it for long."""

import os
from contextlib import ExitStack

import pytest
from chaos.campaign import Campaign
from chaos.faults import CHIEF
from chaos.fields import JOB_KINDS
from chaos.scene import Scene

FAULTS = int(os.environ.get("CLOSEKNIT_FAULTS", len(CHIEF)))
SEEDS = [int(each) for each in os.environ.get("CLOSEKNIT_SEED", "1").split()]


@pytest.mark.bookmarks
@pytest.mark.timeout(600 + 20 * FAULTS)
@pytest.mark.parametrize("seed", SEEDS)
def test_nothing_is_violated_whatever_fails(sandbox, tmp_path, seed):
    with ExitStack() as stack, (tmp_path / "history.jsonl").open("w", buffering=1) as history:
        campaign = Campaign(Scene(sandbox, seed, stack), seed, history)
        try:
            campaign.run(FAULTS)
        finally:
            logs = [replica.process.output() for replica in campaign.scene.ports]
            (tmp_path / "replicas.log").write_text("\n".join(sorted("\n".join(logs).splitlines())))
            for replica in campaign.scene.ports:
                replica.kill()
            sandbox.restarted = True
            print(f"{campaign.report()}\nThe history and the logs are in {tmp_path}")
    assert not campaign.violations()
    assert all(campaign.checker.tally[f"admissions: {kind}"] for kind in JOB_KINDS)

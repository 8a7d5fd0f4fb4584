"""The `closeknit agent` command."""

import math
from pathlib import Path
from typing import Annotated

from closeknit.cli.options import option
from closeknit.errors import InputError


def agent(
    node: Annotated[str, option("NAME", "The name of this machine's Node.", envvar="NODE_NAME")],
    log: Annotated[
        list[Path] | None, option("FILE", "A log to follow; may be repeated. Default: /dev/kmsg.")
    ] = None,
    probe_every: Annotated[
        str, option("DURATION", "How often to run nvidia-smi. 0s for never.")
    ] = "1m",
    forget_warnings: Annotated[
        str, option("DURATION", "How long a warning in a log keeps the node suspect.")
    ] = "1h",
    forget_faults: Annotated[
        str | None,
        option(
            "DURATION",
            "How long a fault in a log keeps the node faulty. "
            "Default: until a reboot, a reset or a repair.",
        ),
    ] = None,
    kubeconfig: Annotated[
        Path | None,
        option(
            "FILE",
            "The kubeconfig to use. Default: $KUBECONFIG, ~/.kube/config, or the pod's account.",
        ),
    ] = None,
) -> None:
    """Watch one node's kernel log and GPUs, and set CloseknitFaulty and CloseknitSuspect on it."""
    from closeknit.daemon import run_until_signal
    from closeknit.fabric.readers.inside import nvlink_labels
    from closeknit.health.agent import Settings, run
    from closeknit.health.follow import KMSG

    settings = Settings(
        node=node,
        logs=tuple(dict.fromkeys(log or [KMSG])),
        probe_every=_seconds(probe_every, "--probe-every", may_be_zero=True),
        warnings_last=_seconds(forget_warnings, "--forget-warnings"),
        faults_last=_seconds(forget_faults, "--forget-faults") if forget_faults else math.inf,
        labels_for=nvlink_labels,
    )
    run_until_signal(run(settings, kubeconfig))


def _seconds(text: str, flag: str, may_be_zero: bool = False) -> float:
    from closeknit.apis.scalars import parse_duration

    seconds = parse_duration(text, flag)
    if not seconds and not may_be_zero:
        raise InputError(f"{flag}: zero would forget a line before it is reported; raise it")
    return seconds

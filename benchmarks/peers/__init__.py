"""closeknit, Kueue, KAI and Volcano on a sandbox, behind one interface.

    peers.add_options(parser)
    for kind in peers.chosen(parser, args := parser.parse_args()):
        with kind.sandbox() as sandbox:
            rig.fill(sandbox, 288)
            with kind(sandbox, args, Setup(queues=[Queue("q0", 1152)])) as scheduler:
                scheduler.submit([Job("train", pods=16, required=RACK)])

You supply the other schedulers' programs and checkouts. docs/comparison.md lists their settings.
"""

from pathlib import Path

from peers.interface import JOB_LABEL, CannotExpress, Job, Queue, Scheduler, Setup, job_of
from peers.kai import Kai
from peers.kueue import Closeknit, Kueue
from peers.volcano import Volcano

__all__ = [
    "JOB_LABEL",
    "KINDS",
    "CannotExpress",
    "Closeknit",
    "Job",
    "Kai",
    "Kueue",
    "Queue",
    "Scheduler",
    "Setup",
    "Volcano",
    "add_options",
    "chosen",
    "job_of",
]

KINDS = (Closeknit, Kueue, Kai, Volcano)


def add_options(parser, kinds=KINDS):
    """Add `--only`, and an option for each path that a scheduler needs."""
    names = [kind.name.lower() for kind in kinds]
    parser.add_argument(
        "--only", action="append", choices=names, help="default: all whose paths are given"
    )
    for kind in kinds:
        for option, meaning in kind.paths.items():
            parser.add_argument(option, type=_existing, metavar="PATH", help=meaning)


def chosen(parser, args, kinds=KINDS):
    """The schedulers to run. One that is asked for and lacks a path is an error."""
    found = []
    for kind in kinds:
        missing = [each for each in kind.paths if not getattr(args, each[2:].replace("-", "_"))]
        # Kueue's checkout may be given alone, for closeknit to run on its CRDs.
        given = set(kind.paths) - set(missing) - {"--kueue-checkout"}
        if kind.name.lower() in args.only if args.only else given or not missing:
            if missing:
                parser.error(f"{kind.name} also needs {' and '.join(missing)}")
            found.append(kind)
    return found


def _existing(text):
    if not Path(text).exists():
        raise SystemExit(f"{text}: there is no such file or folder")
    return Path(text).resolve()

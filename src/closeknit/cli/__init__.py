"""The command line. Each command is one module, registered here."""

import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from closeknit.cli.plan import plan
from closeknit.cli.snapshot import snapshot
from closeknit.cli.why import why
from closeknit.errors import InputError
from closeknit.views.text import plain

app = typer.Typer(
    name="closeknit",
    help="A topology-aware GPU gang scheduler for Kubernetes.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command()(plan)
app.command()(why)
app.command()(snapshot)


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"closeknit {version('closeknit')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def main(args: Sequence[str] | None = None) -> None:
    """Run one command, and exit with its status."""
    try:
        app(args, prog_name="closeknit")
    except InputError as error:
        print(f"closeknit: {plain(str(error))}", file=sys.stderr)
        sys.exit(2)
    except BrokenPipeError:
        # Python flushes standard output again as it exits, and would complain a second time.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)

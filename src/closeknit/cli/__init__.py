"""The command line. Each command is one module, registered here."""

import gc
import io
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from closeknit.cli.agent import agent
from closeknit.cli.check import check
from closeknit.cli.dashboard import dashboard
from closeknit.cli.demo import demo
from closeknit.cli.health import health
from closeknit.cli.manifests import manifests
from closeknit.cli.map import map_
from closeknit.cli.migrate import migrate
from closeknit.cli.plan import plan
from closeknit.cli.record import record
from closeknit.cli.serve import serve
from closeknit.cli.simulate import simulate
from closeknit.cli.snapshot import snapshot
from closeknit.cli.topology import topology
from closeknit.cli.uninstall import uninstall
from closeknit.cli.usage import usage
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
_FOR_USERS = (demo, plan, why, map_, dashboard, check, snapshot, simulate, usage)
for _command in (*_FOR_USERS, serve, record, agent, manifests, migrate, uninstall):
    app.command(_command.__name__.removesuffix("_"))(_command)
app.add_typer(topology, name="topology")
app.add_typer(health, name="health")


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"closeknit {version('closeknit')}")
        raise typer.Exit


_SHOW = typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")


@app.callback()
def _options(version: Annotated[bool, _SHOW] = False) -> None:
    """The options that come before the command."""


def main(args: Sequence[str] | None = None, name: str = "closeknit") -> None:
    """Run one command, and exit with its status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # As kubectl prints, whatever the locale.
    # Most objects live long, and collecting them at the default rate takes a quarter of a start.
    gc.set_threshold(10_000)
    try:
        app(args, prog_name=name)
    except InputError as error:
        print(f"closeknit: {plain(str(error))}", file=sys.stderr)
        sys.exit(2)

"""The `closeknit demo` command."""

import sys
from typing import Annotated

import typer

from closeknit.views.text import plain


def demo(
    keep: Annotated[
        bool, typer.Option("--keep", help="Stay up afterwards, and print a kubeconfig for kubectl.")
    ] = False,
    empty: Annotated[
        bool, typer.Option("--empty", help="Skip the story, and stay up with no nodes or queues.")
    ] = False,
) -> None:
    """Play a short story of real Jobs on a local control plane with stand-in GPU nodes."""
    from closeknit.sandbox import SandboxError, Unavailable
    from closeknit.sandbox.demo import run

    try:
        run(keep, empty)
    except Unavailable as error:
        print(f"closeknit: the demo cannot run: {plain(str(error))}", file=sys.stderr)
        print(
            "`closeknit plan` needs no cluster. In a checkout: `closeknit plan examples/nvl72`",
            file=sys.stderr,
        )
        raise typer.Exit(1) from None
    except SandboxError as error:
        lines = map(plain, str(error).splitlines())
        print("closeknit: the demo failed:", *lines, sep="\n", file=sys.stderr)
        raise typer.Exit(1) from None

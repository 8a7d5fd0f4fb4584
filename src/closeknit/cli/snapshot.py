"""`closeknit snapshot`."""

import gzip
import sys
from pathlib import Path
from typing import Annotated

import typer

import closeknit
from closeknit.cli.options import Context, Files, Format, Kubeconfig, Now, moment
from closeknit.errors import InputError


def snapshot(
    files: Files = None,
    output: Annotated[
        str,
        typer.Option(
            "--output", "-o", metavar="FILE", help="Save it here, zipped if the name ends in .gz."
        ),
    ] = "-",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    now: Now = None,
) -> None:
    """Save what plan and why need, with no env values, commands or secrets."""
    data = closeknit.snapshot(*files or (), kubeconfig=kubeconfig, context=context, now=moment(now))
    # On every other command `-o json` means standard output, so it names no file here either.
    if output in ("-", Format.JSON):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    try:
        Path(output).write_bytes(gzip.compress(data, 6) if output.endswith(".gz") else data)
    except OSError as error:
        raise InputError(f"{output}: {error.strerror}") from None
    print(f"Saved {output}", file=sys.stderr)

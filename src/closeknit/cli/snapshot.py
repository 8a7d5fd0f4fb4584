"""The `closeknit snapshot` command."""

import gzip
import sys
from pathlib import Path
from typing import Annotated

import closeknit
from closeknit.cli.options import Context, Files, Format, Kubeconfig, Now, moment, option
from closeknit.errors import in_file


def snapshot(
    files: Files = None,
    output: Annotated[
        str, option("FILE", "Save it here, zipped if the name ends in .gz.", "--output", "-o")
    ] = "-",
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    now: Now = None,
) -> None:
    """Save a cluster to a file for `plan` and `why`, without env values, commands or secrets."""
    data = closeknit.snapshot(*files or (), kubeconfig=kubeconfig, context=context, now=moment(now))
    # On every other command `-o json` means standard output, so it names no file here either.
    if output in ("-", Format.JSON):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
        return
    with in_file(output):
        Path(output).write_bytes(gzip.compress(data, 6) if output.endswith(".gz") else data)
    print(f"Saved {output}", file=sys.stderr)

"""The arguments and options that several commands share."""

import os
from contextlib import suppress
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from closeknit.errors import InputError
from closeknit.history.address import VARIABLE


class Format(StrEnum):
    """The values of `--output`."""

    TEXT = "text"
    JSON = "json"


def option(metavar: str, text: str, *names: str, **settings: Any) -> Any:
    """An option that takes a value. `text` is its help."""
    return typer.Option(*names, metavar=metavar, help=text, **settings)


def contexts() -> list[str]:
    """The names in the user's kubeconfig, for completion."""
    from closeknit.files.text import read_documents

    paths = os.environ.get("KUBECONFIG") or str(Path.home() / ".kube" / "config")
    names = set()
    for path in paths.split(os.pathsep):
        with suppress(InputError, LookupError, TypeError):  # A shell has nowhere to show an error.
            names |= {str(each["name"]) for doc in read_documents(path) for each in doc["contexts"]}
    return sorted(names)


Files = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="[FILE]...",
        help="YAML or JSON files, gzipped or not, folders of them, or - for standard input. "
        "With no file, the cluster of your kubeconfig is read.",
        show_default=False,
    ),
]
Output = Annotated[Format, typer.Option("--output", "-o", help="How to print the answer.")]
Kubeconfig = Annotated[
    Path | None,
    option(
        "FILE",
        "Read the cluster of this kubeconfig. Objects in any files are added to the cluster's, "
        "and replace those of the same name.",
    ),
]
Context = Annotated[
    str | None,
    option("NAME", "Read the cluster of this kubeconfig context.", autocompletion=contexts),
]
Namespace = Annotated[
    str | None, option("NAME", "Show only this namespace's jobs.", "--namespace", "-n")
]
AllNamespaces = Annotated[
    bool,
    typer.Option("--all-namespaces", "-A", help="Show all namespaces, even if -n is given."),
]
Database = Annotated[
    str,
    option(
        "FILE|URL",
        "The database that holds the history of jobs: a SQLite file, or "
        "postgresql://USER:PASSWORD@HOST/NAME.",
        envvar=VARIABLE,
        show_default=False,
    ),
]
DashboardDatabase = Annotated[
    str | None,
    option(
        "FILE|URL",
        "The history that `closeknit record` keeps, for the dashboard's Usage page.",
        "--database",
        envvar=VARIABLE,
    ),
]
Now = Annotated[
    str | None,
    option(
        "TIME",
        "Treat this as the current time, such as 2026-01-31T15:00:00Z. Default: the time at "
        "which the snapshot was taken, if one is given, or else the real time.",
    ),
]


def moment(text: str | None) -> datetime | None:
    from closeknit.apis.scalars import parse_time, to_time

    return None if text is None else to_time(parse_time(text, "--now"))

"""The `closeknit check` command."""

import typer

from closeknit.cli.options import (
    AllNamespaces,
    Context,
    Files,
    Format,
    Kubeconfig,
    Namespace,
    Now,
    Output,
    moment,
)


def check(
    files: Files = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    now: Now = None,
) -> None:
    """Find faults in labels, nodes, queues and jobs, each with its fix. Exits 1 on errors."""
    from closeknit.fabric.checks import find_problems
    from closeknit.views.check import check_text
    from closeknit.views.text import as_json

    only = None if all_namespaces else namespace
    report = find_problems(files or (), kubeconfig, context, moment(now), only)
    print(as_json(report) if output is Format.JSON else check_text(report))
    if report.errors:
        raise typer.Exit(1)

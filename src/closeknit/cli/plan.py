"""`closeknit plan`."""

import closeknit
from closeknit.cli.options import Context, Files, Format, Kubeconfig, Now, Output, moment


def plan(
    files: Files = None,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    now: Now = None,
) -> None:
    """Show what would start where, what would be evicted, and what waits. Changes nothing."""
    from closeknit.views.plan import plan_text

    found = closeknit.plan(*files or (), kubeconfig=kubeconfig, context=context, now=moment(now))
    print(found.to_json() if output is Format.JSON else plan_text(found))

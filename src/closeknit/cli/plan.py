"""The `closeknit plan` command."""

import closeknit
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


def plan(
    files: Files = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    output: Output = Format.TEXT,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    now: Now = None,
) -> None:
    """Show what would start where, what would be evicted, and what waits. Changes nothing."""
    from closeknit.views.plan import plan_text

    found = closeknit.plan(*files or (), kubeconfig=kubeconfig, context=context, now=moment(now))
    if namespace and not all_namespaces:
        found = found.within(namespace)
    print(found.to_json() if output is Format.JSON else plan_text(found))

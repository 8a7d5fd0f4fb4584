"""The `closeknit topology` command."""

import shutil
import sys
from pathlib import Path
from typing import Annotated

import typer

from closeknit.cli.options import Context, Format, Output, option
from closeknit.errors import InputError

topology = typer.Typer(
    help="Work out the nodes' topology labels from the network.", no_args_is_help=True
)


@topology.command("import")
def import_(
    files: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[[HOST=]FILE]...",
            help="Files, gzipped or not, folders, or - for standard input. Write HOST=FILE to say "
            "which node a file of nvidia-smi's output came from. "
            "Default: the labels on the cluster's Nodes.",
            show_default=False,
        ),
    ] = None,
    output: Output = Format.TEXT,
    name: Annotated[
        str, option("NAME", "The name to give the Topology, the flavor and the queues.", "--name")
    ] = "fabric",
    namespace: Annotated[
        str, option("NAME", "The namespace to put the LocalQueue in.", "--namespace", "-n")
    ] = "default",
    gpus_per_node: Annotated[
        int | None,
        option(
            "N",
            "Print made-up Nodes with N GPUs each, for planning without a cluster.",
            min=1,
            max=1024,
        ),
    ] = None,
    diff: Annotated[
        bool, typer.Option("--diff", help="Compare with the labels on the cluster's Nodes.")
    ] = False,
    apply: Annotated[
        bool, typer.Option("--apply", help="Write the labels to the cluster's Nodes.")
    ] = False,
    kubeconfig: Annotated[
        Path | None, option("FILE", "Compare with the cluster of this kubeconfig.")
    ] = None,
    context: Context = None,
) -> None:
    """Print node labels, a Topology, a ResourceFlavor and a starter queue.

    Reads ibnetdiscover, Slurm's topology.conf, EC2's instance topology, nvidia-smi -q -x,
    nvidia-smi topo -m, a CSV of hosts and switches, and Nodes with a provider's labels.
    """
    from closeknit.fabric.importing import import_fabric
    from closeknit.model.text import plural
    from closeknit.views.topology import import_json, import_notes, import_yaml

    live = bool(diff or apply or kubeconfig or context or not files)
    found = import_fabric(files or (), name, (kubeconfig, context) if live else None)
    if gpus_per_node and found.nodes:
        raise InputError("--gpus-per-node is for when no input or cluster gives the Nodes")
    if output is Format.JSON:
        print(import_json(found))
    else:
        text = import_yaml(found, gpus_per_node, namespace, live=live)
        print(text, end="", flush=True)
        # The same notes open the manifests, where a pipe or a long scroll would hide them.
        if not sys.stdout.isatty() or text.count("\n") > shutil.get_terminal_size().lines:
            print(*import_notes(found, gpus_per_node), sep="\n", file=sys.stderr)
    if apply:
        from closeknit.fabric.applying import apply_labels

        changed = apply_labels(found, kubeconfig, context)
        print(f"Labelled {plural(changed, 'Node')}.", file=sys.stderr)
    elif live and found.changes():
        print("Nothing was written. Add --apply to label the Nodes.", file=sys.stderr)

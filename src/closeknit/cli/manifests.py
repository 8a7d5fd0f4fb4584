"""`closeknit manifests`."""

from typing import Annotated

import typer


def manifests(
    crds: Annotated[bool, typer.Option("--crds", help="Print the CRDs alone.")] = False,
    image: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The controller's image. Default: closeknit:VERSION."),
    ] = None,
) -> None:
    """Print everything to install, for `kubectl apply -f -`."""
    from closeknit.manifests.crds import definitions
    from closeknit.manifests.install import installation, to_yaml

    if crds and image:
        raise typer.BadParameter("the CRDs name no image", param_hint="--image")
    print(to_yaml(definitions() if crds else installation(image)), end="")

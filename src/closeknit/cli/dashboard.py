"""`closeknit dashboard`."""

from typing import Annotated

import typer

from closeknit.cli.options import Context, Files, Kubeconfig, Now, moment
from closeknit.errors import InputError


def dashboard(
    files: Files = None,
    listen: Annotated[
        str | None,
        typer.Option(metavar="HOST:PORT", help="A loopback address. Default: any free port."),
    ] = None,
    planned: Annotated[
        bool, typer.Option("--planned", help="Show the cluster as `plan` would leave it.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    now: Now = None,
) -> None:
    """Serve the dashboard on a dump, or on one reading of the cluster. `serve` has it live."""
    from closeknit.controller.runtime.addresses import Address, listen_address
    from closeknit.dashboard.dump import read_dump, show
    from closeknit.dashboard.guard import is_loopback

    address = listen_address(listen) if listen else Address("127.0.0.1", 0)
    if not is_loopback(address.host):
        raise InputError(
            f"--listen: {address} is not a loopback address. The dashboard shows every team's "
            "jobs, and only `serve` can check a visitor's token"
        )
    with address.bind("--listen") as listener:
        dump = read_dump(files or (), kubeconfig, context, moment(now), planned=planned)
        address = address._replace(port=listener.getsockname()[1])
        print(f"The dashboard is at http://{address}/ until Ctrl-C.", flush=True)
        show(dump, listener)

"""The `closeknit dashboard` command."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from closeknit.cli.options import Context, DashboardDatabase, Files, Kubeconfig, Now, moment, option
from closeknit.errors import InputError

if TYPE_CHECKING:
    from closeknit.dashboard.usage import UsageReader


def dashboard(
    files: Files = None,
    listen: Annotated[
        str | None, option("HOST:PORT", "The loopback address to serve on. Default: any free port.")
    ] = None,
    planned: Annotated[
        bool, typer.Option("--planned", help="Show the cluster as `plan` would leave it.")
    ] = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    now: Now = None,
    database: DashboardDatabase = None,
) -> None:
    """Serve the dashboard for files, or for the cluster as it is now. `serve` has a live one."""
    from closeknit.controller.runtime.addresses import Address, listen_address
    from closeknit.daemon import run_until_signal
    from closeknit.dashboard.dump import Dump, serve_dump
    from closeknit.dashboard.guard import is_loopback

    address = listen_address(listen) if listen else Address("127.0.0.1", 0)
    if not is_loopback(address.host):
        raise InputError(
            f"--listen: {address} is not a loopback address. The dashboard shows every team's "
            "jobs, and only `serve` can check a visitor's token"
        )
    if database:
        from closeknit.history.database import Database

        Database(database).close()  # A wrong address is reported now, and not on a page.
    with address.bind("--listen") as listener:
        dump = Dump(files or (), kubeconfig, context, moment(now), planned=planned)
        address = address._replace(port=listener.getsockname()[1])
        print(f"The dashboard is at http://{address}/ until Ctrl-C.", flush=True)
        run_until_signal(serve_dump(dump, listener, usage_reader(database)))


def usage_reader(database: str | None) -> "UsageReader":
    """What answers the Usage page. The database's libraries are loaded only if one is given."""
    from closeknit.dashboard.usage import without_database

    if not database:
        return without_database
    from closeknit.dashboard.usage_reader import read_usage

    return partial(read_usage, database)

"""Opens the history's database, in SQLite or PostgreSQL, and brings its tables up to date."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from sqlalchemy.exc import ArgumentError, DBAPIError

from closeknit.errors import InputError
from closeknit.history import schema
from closeknit.history.address import is_server, printable

_BUSY_SECONDS = 10
_PAGE = 10_000
_SQLITE_CACHE_KIB = 64_000
"""It is also the memory in which SQLite sorts."""
_POSTGRESQL = {
    "client_encoding": "utf8",
    "connect_timeout": "10",
    "keepalives_idle": "15",
    "keepalives_interval": "5",
    "tcp_user_timeout": "30000",
}
"""The defaults of a connection. With these, a server that falls silent causes an error."""
_FORM = "write postgresql://USER:PASSWORD@HOST:PORT/NAME, or the path of a SQLite file"


class DatabaseError(InputError):
    """The database failed or refused a request. The message names it, without its password."""


class Database:
    """A connection pool for one history."""

    def __init__(self, address: str, *, create: bool = False) -> None:
        """Only with `create` are a missing file and missing tables made. Raises InputError."""
        self.name = printable(address)
        self._sqlite = not is_server(address)
        try:
            self._engine = _sqlite(address, create) if self._sqlite else _postgresql(address)
        except InputError as error:
            raise InputError(f"{self.name}: {error}") from None
        with self.reading() as connection:
            current = self._is_current(connection, create)
        if not current:
            with self.writing() as connection:
                self._migrate(connection)

    def close(self) -> None:
        self._engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[sa.Connection]:
        """A transaction in which every query sees the same state. Raises DatabaseError."""
        with self._transaction("DEFERRED", "REPEATABLE READ") as connection:
            yield connection

    @contextmanager
    def writing(self) -> Iterator[sa.Connection]:
        """A transaction that is kept whole or not at all. Raises DatabaseError."""
        with self._transaction("IMMEDIATE", "READ COMMITTED") as connection:
            yield connection

    @contextmanager
    def _transaction(
        self, lock: str, isolation: Literal["REPEATABLE READ", "READ COMMITTED"]
    ) -> Iterator[sa.Connection]:
        try:
            with self._engine.connect() as connection:
                if self._sqlite:
                    # Left to itself, the driver would begin none for a query or a new table.
                    connection.exec_driver_sql(f"BEGIN {lock}")
                else:
                    connection.execution_options(isolation_level=isolation)
                yield connection
                connection.commit()
        except (DBAPIError, self._engine.dialect.loaded_dbapi.Error) as error:
            self._engine.dispose()  # A connection that has met a full disk may be unfit.
            cause = str(getattr(error, "orig", error)).strip().partition("\n")[0]
            raise DatabaseError(f"{self.name}: {cause}") from None

    def _is_current(self, connection: sa.Connection, create: bool) -> bool:
        tables = sa.inspect(connection).get_table_names()
        if schema.VERSION_TABLE in tables:
            stored = sa.table(schema.VERSION_TABLE, sa.column("version_num", sa.Text)).select()
            return bool(connection.scalar(stored) == schema.REVISION)
        if tables and self._sqlite:
            raise InputError(f"{self.name}: it is another program's database; name another file")
        if not create:
            raise InputError(f"{self.name}: it holds no history; `closeknit record` makes one")
        return False

    def _migrate(self, connection: sa.Connection) -> None:
        from alembic import command
        from alembic.config import Config
        from alembic.util import CommandError

        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "closeknit.history:migrations")
        try:
            command.upgrade(config, "head")
        except CommandError:
            newer = "a later release of closeknit wrote it; upgrade closeknit to read it"
            raise InputError(f"{self.name}: {newer}") from None


def pages_of(connection: sa.Connection, query: sa.ClauseElement) -> Iterator[Sequence[Any]]:
    """A query's rows as plain tuples, in pages, so that memory does not grow with their number.

    It uses the driver's own cursor, since making a million of SQLAlchemy's rows takes a second.
    """
    on_server = {} if connection.dialect.name == "sqlite" else {"name": "pages", "binary": True}
    cursor = connection.connection.cursor(**on_server)
    try:
        cursor.execute(str(query.compile(connection, compile_kwargs={"literal_binds": True})))
        while page := cursor.fetchmany(_PAGE):
            yield page
    finally:
        # A reader that stops early, as in a closed pipe, may have closed the database already.
        with suppress(connection.dialect.loaded_dbapi.Error):
            cursor.close()


def _sqlite(address: str, create: bool) -> sa.Engine:
    path = Path(address).absolute()
    if path.is_dir() or not path.parent.is_dir():
        raise InputError("name a file, in a folder that exists")
    if not (create or path.exists()):
        raise InputError("there is no such file; `closeknit record` makes it")
    # Even a reader opens it for writing, to roll back what a killed recorder left half written.
    uri = f"{path.as_uri()}?mode={'rwc' if create else 'rw'}"

    def connect() -> sqlite3.Connection:
        made = sqlite3.connect(
            uri, _BUSY_SECONDS, isolation_level=None, check_same_thread=False, uri=True
        )
        made.execute(f"PRAGMA cache_size = -{_SQLITE_CACHE_KIB}")
        return made

    return sa.create_engine("sqlite://", creator=connect, poolclass=sa.QueuePool)


def _postgresql(address: str) -> sa.Engine:
    # A parser's own message would quote the URL, and so would a failure to reach a misread host.
    if not address.startswith(("postgresql://", "postgres://")):
        raise InputError(_FORM)
    if address.count("@") > 1 or printable(address) == "the database":
        raise InputError(f"{_FORM}; in a password, write @ as %40 and ? as %3F")
    try:
        url = sa.make_url(address).set(drivername="postgresql+psycopg")
        return sa.create_engine(url.set(query={**_POSTGRESQL, **url.query}))
    except (ArgumentError, ValueError):
        raise InputError(_FORM) from None
    except ImportError:
        raise InputError("PostgreSQL needs a driver: pip install 'closeknit[postgresql]'") from None

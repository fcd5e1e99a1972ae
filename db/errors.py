"""What a database error means, in words that hold no personal data."""

import re

import psycopg
from psycopg import errors

from runtime.errors import Failure, NotMigrated, Outage


class Refused(Failure):
    """PostgreSQL answered with an error. Only an experiment shows whether one row is to blame."""

    sqlstate: str | None = None


class Locked(Refused):
    """Another transaction kept a lock for longer than we wait."""


def translate(error: psycopg.Error) -> Failure:
    details, name = error.diag, type(error).__name__
    unreachable = isinstance(error, psycopg.OperationalError | psycopg.InterfaceError)
    if unreachable and error.sqlstate is None:
        return Outage(f"PostgreSQL is unavailable: {' '.join(str(error).split())}")
    if not details.context and str(error.sqlstate).startswith(
        "08"
    ):  # A pooler has lost its server.
        return Outage(f"PostgreSQL is unavailable: {details.message_primary}")
    if details.severity_nonlocalized in ("FATAL", "PANIC"):
        return Outage(f"PostgreSQL is unavailable: {name}")
    if not details.context and isinstance(error, errors.UndefinedTable | errors.InvalidSchemaName):
        return NotMigrated()
    said = f"PostgreSQL raised {name}"
    if subject := details.constraint_name or details.column_name:
        said += f" on {subject}"
    if function := re.search(r"^PL/pgSQL function ([\w.]+)\(", details.context or "", re.MULTILINE):
        said += f" in the function {function[1]}"
    # A trigger's message, or that of a data error, may quote the row.
    about_data = isinstance(error, psycopg.DataError | psycopg.IntegrityError)
    if isinstance(error, errors.QueryCanceled):
        said += ": the statement passed statement_timeout, or was cancelled"
    elif details.message_primary and not details.context and not about_data:
        said += f": {details.message_primary}"
    if not function and str(error.sqlstate).startswith(("53", "58")):  # Disk, memory or I/O.
        return Outage(said)
    refusal = Locked(said) if isinstance(error, errors.LockNotAvailable) else Refused(said)
    refusal.sqlstate = error.sqlstate
    return refusal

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


_QUIET_WRITE = re.compile(r'SQL statement "[^"]*"\nPL/pgSQL function sync\.write_quietly.*')


def translate(error: psycopg.Error) -> Failure:
    details, name, sqlstate = error.diag, type(error).__name__, error.sqlstate or ""
    context = _QUIET_WRITE.sub("", details.context or "")
    if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError) and not sqlstate:
        return Outage(f"PostgreSQL is unavailable: {' '.join(str(error).split())}")
    if not context and sqlstate.startswith("08"):  # A pooler has lost its server.
        return Outage(f"PostgreSQL is unavailable: {details.message_primary}")
    if details.severity_nonlocalized in ("FATAL", "PANIC"):
        return Outage(f"PostgreSQL is unavailable: {name}")
    if not context and isinstance(error, errors.UndefinedTable | errors.InvalidSchemaName):
        return NotMigrated()
    said = _raised(name, details.constraint_name or details.column_name, context)
    # A trigger's message, or that of a data error, may quote the row.
    about_data = isinstance(error, psycopg.DataError | psycopg.IntegrityError)
    if isinstance(error, errors.QueryCanceled):
        said += ": the statement passed statement_timeout, or was cancelled"
    elif details.message_primary and not context and not about_data:
        said += f": {details.message_primary}"
    if not _function(context) and sqlstate.startswith(("53", "58")):  # Disk, memory or I/O.
        return Outage(said)
    refusal = Locked(said) if isinstance(error, errors.LockNotAvailable) else Refused(said)
    refusal.sqlstate = error.sqlstate
    return refusal


def violation(sqlstate: str, subject: str, context: str) -> Refused:
    """What `sync.write_quietly` has caught."""
    try:
        name = errors.lookup(sqlstate).__name__
    except KeyError:  # A trigger may make up a code.
        name = "IntegrityError"
    refusal = Refused(_raised(name, subject, _QUIET_WRITE.sub("", context)))
    refusal.sqlstate = sqlstate
    return refusal


def _raised(name: str, subject: str | None, context: str) -> str:
    said = f"PostgreSQL raised {name}" + (f" on {subject}" if subject else "")
    return said + (f" in the function {function}" if (function := _function(context)) else "")


def _function(context: str) -> str | None:
    found = re.search(r"^PL/pgSQL function ([\w.]+)\(", context, re.MULTILINE)
    return found[1] if found else None

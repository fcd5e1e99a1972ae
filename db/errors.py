"""Translates database errors into our own, with messages that hold no personal data."""

import re

import psycopg
from psycopg import errors

from runtime.errors import Failure, NotMigrated, Outage


class Refused(Failure):
    """Raised when PostgreSQL answers with an error. The error does not tell whether one row is to blame."""

    sqlstate: str | None = None


class Locked(Refused):
    """Raised when another transaction keeps a lock for longer than we wait."""


_QUIET_WRITE = re.compile(r'SQL statement "[^"]*"\nPL/pgSQL function sync\.write_quietly.*')


def translate(error: psycopg.Error) -> Failure:
    """Return an Outage if the server is at fault, NotMigrated if a table is missing, and else a Refused."""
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
    message = _describe(name, details.constraint_name or details.column_name, context)
    # A trigger's message, or that of a data error, may quote the row.
    about_data = isinstance(error, psycopg.DataError | psycopg.IntegrityError)
    if isinstance(error, errors.QueryCanceled):
        message += ": the statement passed statement_timeout, or was cancelled"
    elif details.message_primary and not context and not about_data:
        message += f": {details.message_primary}"
    if not _function_name(context) and sqlstate.startswith(("53", "58")):  # Disk, memory or I/O.
        return Outage(message)
    refusal = Locked(message) if isinstance(error, errors.LockNotAvailable) else Refused(message)
    refusal.sqlstate = error.sqlstate
    return refusal


def violation(sqlstate: str, subject: str, context: str) -> Refused:
    """Return the refusal for a constraint violation that `sync.write_quietly` caught."""
    try:
        name = errors.lookup(sqlstate).__name__
    except KeyError:  # A trigger may make up a code.
        name = "IntegrityError"
    refusal = Refused(_describe(name, subject, _QUIET_WRITE.sub("", context)))
    refusal.sqlstate = sqlstate
    return refusal


def _describe(name: str, subject: str | None, context: str) -> str:
    message = f"PostgreSQL raised {name}" + (f" on {subject}" if subject else "")
    return message + (
        f" in the function {function}" if (function := _function_name(context)) else ""
    )


def _function_name(context: str) -> str | None:
    """Return the name of the PL/pgSQL function in which the error arose, if there is one."""
    found = re.search(r"^PL/pgSQL function ([\w.]+)\(", context, re.MULTILINE)
    return found[1] if found else None

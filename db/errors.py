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


# Matches a function in an error's context, in any language. Only our wording depends on it.
_FUNCTION = re.compile(r"PL/pgSQL[^(\n]*?([\w.]+)\(", re.ASCII)
# The SQLSTATEs of a full disk, a lack of memory or connections, and an I/O error.
_SERVER_FAULTS = ("530", "531", "532", "533", "58")


def translate(error: psycopg.Error) -> Failure:
    """Return an Outage if the server is at fault, NotMigrated if a table is missing, and else a Refused.

    Decide by the error's fields alone. Its text depends on `lc_messages` and `search_path`.
    """
    details, name, sqlstate = error.diag, type(error).__name__, error.sqlstate or ""
    is_nested = bool(details.context)  # It may come from a trigger, and concern one row.
    if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError) and not sqlstate:
        return Outage(f"PostgreSQL is unavailable: {' '.join(str(error).split())}")
    if not is_nested and sqlstate.startswith("08"):  # A pooler has lost its server.
        return Outage(f"PostgreSQL is unavailable: {details.message_primary}")
    if details.severity_nonlocalized in ("FATAL", "PANIC"):
        return Outage(f"PostgreSQL is unavailable: {name}")
    if not is_nested and isinstance(error, errors.UndefinedTable | errors.InvalidSchemaName):
        return NotMigrated()
    message = _describe(name, details.constraint_name or details.column_name, details.context or "")
    # A trigger's message, or that of a data error, may quote the row.
    about_data = isinstance(error, psycopg.DataError | psycopg.IntegrityError)
    if isinstance(error, errors.QueryCanceled):
        message += ": the statement passed statement_timeout, or was cancelled"
    elif details.message_primary and not is_nested and not about_data:
        message += f": {details.message_primary}"
    # A trigger's RAISE may give any SQLSTATE.
    if sqlstate.startswith(_SERVER_FAULTS) and details.source_function != "exec_stmt_raise":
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
    refusal = Refused(_describe(name, subject, context))
    refusal.sqlstate = sqlstate
    return refusal


def _describe(name: str, subject: str | None, context: str) -> str:
    """Name the error, its constraint or column, and the innermost function that is not ours."""
    functions = [each for each in _FUNCTION.findall(context) if not each.endswith("write_quietly")]
    message = f"PostgreSQL raised {name}" + (f" on {subject}" if subject else "")
    return message + (f" in the function {functions[0]}" if functions else "")

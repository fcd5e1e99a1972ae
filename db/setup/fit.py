"""Checks whether the sync can work with tables that PIN made. It only reads.

A problem names ids, columns and statuses, and never a value that may be personal.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from sqlalchemy import BigInteger, Column, Connection, DateTime, String, Table, Text, Uuid

from db.bulk import run
from db.entities import COMPANIES, USERS
from db.pin_columns import PinColumns
from db.setup.catalog import StoredColumn
from db.tables.identity import companies, refresh_sessions, role_assignments, users
from domain.companies import TALENT_BLOCKED
from domain.entities import SYNC_SOURCE
from domain.users import DEFAULT_ROLE, USER_TYPE

Stored = Mapping[str, StoredColumn]

PINS_TABLES = (companies, users, role_assignments, refresh_sessions)
SEE_MANUAL = "see docs/going-live.md"

_TEXTS = ("text", "varchar", "citext")
_INTEGERS = ("int8", "int4", "int2")
_TYPES: dict[type, tuple[str, ...]] = {
    Text: _TEXTS,
    String: _TEXTS,
    Uuid: ("uuid",),
    BigInteger: ("int8",),
    DateTime: ("timestamptz",),
}
_TYPE_NAMES = {"int8": "bigint", "int4": "integer", "int2": "smallint"}
_STAMP_TYPES = {"now": ("timestamptz", "timestamp"), "uuid": ("uuid", *_TEXTS), "next": _INTEGERS}
_NEVER_READ = ("description", "workspace_settings", "password_hash", "pin_code_hash")
_USER_STATUSES = ("Invited", "Active", "Blocked", "Archived")
_COMPANY_STATUSES = ("Pending", "Active", "Suspended", "Archived")
# Any other word in these columns would be misread.
_ONLY_WORDS: dict[str, dict[str, tuple[str, ...]]] = {
    "users": {"status": _USER_STATUSES, "local_status": _USER_STATUSES},
    "companies": {"status": _COMPANY_STATUSES, "local_status": _COMPANY_STATUSES},
    "talent_sync_states": {
        "status": ("Synced", "Conflict", "DeadLettered"),
        "aggregate_type": ("Tenant", "User"),
    },
    "author_replicas": {"status": ("Active", "Blocked", "Archived")},
    "company_replicas": {"status": ("Active", "Suspended")},
}
# These columns may hold other words too, but no other spelling of ours.
_SOME_WORDS: dict[str, dict[str, tuple[str, ...]]] = {
    "users": {
        "sync_source": (SYNC_SOURCE,),
        "type": (USER_TYPE,),
        "contacts_managed_by": ("TalentSync",),
        "registered_via": ("TalentSync",),
    },
    "companies": {
        "sync_source": (SYNC_SOURCE,),
        "type": ("Developer", "Agency"),
        "suspension_reason": (TALENT_BLOCKED,),
    },
    "role_assignments": {"role": (DEFAULT_ROLE,), "scope_type": ("Platform", "Organization")},
    "refresh_sessions": {"status": ("Active", "Revoked")},
}


def is_bookkeeping(column: Column[Any]) -> bool:
    """Return whether the column is the sync's own invention, which PIN cannot have under another name."""
    if column.table is role_assignments:
        return column.name.startswith("sync_")
    return column.name in ("local_status", "talent_status", "blocked_at_adoption")


def inserted(table: Table) -> set[str]:
    """Return the columns that the sync fills when it inserts a row."""
    for each in (COMPANIES, USERS):
        if each.table is table:
            return {*each.row.__struct_fields__, *each.at_creation}
    return set() if table is refresh_sessions else set(table.columns.keys())


def unknown(table: Table, stored: Stored, pin: PinColumns) -> list[StoredColumn]:
    """Return the table's columns that are neither ours, under whatever name, nor stamps."""
    known = {pin.name(table.name, name) for name in table.columns.keys()}  # noqa: SIM118
    known |= pin.stamps.get(table.name, {}).keys()
    return [each for each in stored.values() if each.name not in known]


def setting_problems(table: Table, stored: Stored, pin: PinColumns) -> Iterator[str]:
    """Describe the entries of COLUMNS and STAMPS that do not match the table."""
    for ours, theirs in pin.columns.get(table.name, {}).items():
        if ours != theirs and theirs not in stored:
            yield f"COLUMNS names {table.fullname}.{theirs}, and there is no such column"
    for name, kind in pin.stamps.get(table.name, {}).items():
        if name not in stored:
            yield f"STAMPS names {table.fullname}.{name}, and there is no such column"
        elif stored[name].type not in _STAMP_TYPES[kind]:
            yield f"STAMPS sets {table.fullname}.{name} to `{kind}`, but it is {_type(stored[name])}"


def missing_columns(table: Table, stored: Stored, pin: PinColumns, may_add: bool) -> Iterator[str]:
    """Describe the missing columns that cannot be added, or that PIN may have under another name."""
    others, names = unknown(table, stored, pin), []
    strangers = ", ".join(each.name for each in others)
    hint = f". If it is one of {strangers}, set COLUMNS. If not, {SEE_MANUAL}" if others else ""
    for each in table.columns:
        is_mapped = each.name != pin.name(table.name, each.name)
        if is_mapped or each.name in stored or is_bookkeeping(each):
            continue
        if each.nullable or each.server_default is not None:
            names.append(each.name)
        else:
            yield f"{table.fullname} has no column {each.name}{hint}"
    if names == ["version"]:
        others = [each for each in others if each.type in (*_INTEGERS, "numeric")]  # Counters.
    if names and others and not may_add:
        yield (
            f"{table.fullname} lacks {', '.join(names)}, and has {strangers}, which the sync does not know. "
            "If PIN has one of ours under another name, set COLUMNS. To add the rest, give --add-columns"
        )


def unfillable_columns(table: Table, stored: Stored, pin: PinColumns) -> Iterator[str]:
    """Describe the required columns for which an insert by the sync would have no value."""
    if not inserted(table):
        return
    filled = {each.name for each in table.columns if each.server_default is not None}
    filled = {pin.name(table.name, name) for name in filled | inserted(table)}
    filled |= pin.stamps.get(table.name, {}).keys()
    names = [
        f"{table.fullname}.{each.name}"
        for each in stored.values()
        if not (each.nullable or each.has_default or each.has_trigger or each.name in filled)
    ]
    advice = (
        ": name it in COLUMNS if it is one of ours, or in STAMPS if every write must change it. "
        f"Otherwise give it a default or a trigger ({SEE_MANUAL})"
    )
    for name in names:
        yield f"{name} is required, and the sync cannot fill it{advice}"
        advice = ""  # It is the same for every column, so only the first gets it.


def misread_columns(
    connection: Connection, table: Table, stored: Stored, pin: PinColumns
) -> Iterator[str]:
    """Describe the columns whose type or whose words are not those that the sync reads and writes."""
    for column in table.columns:
        found = stored.get(pin.name(table.name, column.name))
        types = _TYPES.get(type(column.type))
        if not (found and types) or column.name in _NEVER_READ:
            continue
        only = _ONLY_WORDS.get(table.name, {}).get(column.name, ())
        words = only or _SOME_WORDS.get(table.name, {}).get(column.name, ())
        needed = max([getattr(column.type, "length", None) or 0, *map(len, words)])
        name = f"{table.fullname}.{found.name}"
        spelling = f"{', '.join(words)} ({SEE_MANUAL})"
        if found.type not in types:
            wanted = _TYPE_NAMES.get(types[0], types[0])
            wanted += f" with the words {spelling}" if words else ""
            yield f"{name} is {_type(found)}, and must be {wanted}"
        elif found.type == "varchar" and found.length and found.length < needed:
            yield f"{name} must hold at least {needed} characters"
        elif words and (wrong := _wrong_words(connection, table, column.name, words, bool(only))):
            yield f"{name} holds {', '.join(map(repr, wrong[:10]))}, and the sync knows {spelling}"
        elif refused := _ruled_out(words, found):
            yield f"a CHECK on {name} does not allow {', '.join(refused)}"


def _type(column: StoredColumn) -> str:
    name = _TYPE_NAMES.get(column.type, column.type)
    return f"the enum {name}" if column.is_enum else name


def _wrong_words(
    connection: Connection, table: Table, column: str, words: tuple[str, ...], only: bool
) -> list[str]:
    """Return the stored words that the sync would misread. With `only`, that is any but `words`."""

    def folded(word: str) -> str:
        return re.sub(r"[\W_]", "", word).lower()

    query = f"""
        SELECT DISTINCT {column}::text FROM {table.fullname} WHERE {column} IS NOT NULL ORDER BY 1 LIMIT 1000
    """
    held = list(run(connection, query).scalars())
    others = [each for each in held if each not in words]
    if table is refresh_sessions and "Active" not in held:  # One of them may mean a live session.
        return [each for each in others if each != "Expired"]
    ours = set(map(folded, words))
    return [each for each in others if only or each.isdigit() or folded(each) in ours]


def _ruled_out(words: tuple[str, ...], column: StoredColumn) -> list[str]:
    """Return the words that the sync must write, and that a CHECK's list of words lacks."""
    lists = [each for each in column.checks if "= ANY" in each]
    needed = [word for word in words if word not in ("Pending", "Platform", "Agency")]
    return [word for word in needed if any(f"'{word}'" not in each for each in lists)]


def duplicates(connection: Connection, table: Table, keys: list[str], among: str) -> list[str]:
    """Describe the rows that would prevent a unique index. `keys` and `among` use our names."""
    says = {"phone_number": "live users have one phone number", "slug": "companies have one slug"}
    query = f"""
        SELECT string_agg(id::text, ', ' ORDER BY id) FROM {table.fullname}
        WHERE {among or "true"} AND ({", ".join(keys)}) IS NOT NULL
        GROUP BY {", ".join(keys)} HAVING count(*) > 1 ORDER BY 1 LIMIT 20
    """
    what = says.get(keys[0], f"rows of {table.fullname} have one {' and '.join(keys)}")
    return [f"these {what}: {ids}" for ids in run(connection, query).scalars()]

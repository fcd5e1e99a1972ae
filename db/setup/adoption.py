"""Plans what `migrate` must add to the tables that PIN made, and to the triggers on them.

Planning only reads, so `migrate --dry-run` and `doctor` show the same plan that `migrate` carries out.
"""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from itertools import chain, count
from pathlib import Path

from sqlalchemy import Column, Connection, String, Table
from sqlalchemy.schema import CreateColumn

from db import reading_settings, schema
from db.bulk import DIALECT, assuming, pin_columns
from db.pin_columns import PinColumns
from db.setup import catalog, fit
from db.setup.fit import PINS_TABLES, Stored
from db.tables.identity import companies, role_assignments, users
from domain.outgoing import version_floor
from runtime.errors import WrongCall
from runtime.settings import PREFIX, PinTables

# The requirement defines these too, so an older sync may have made them.
_ALSO_ADOPTED = ("talent_sync_states", "author_replicas", "company_replicas")
# A trigger's condition must name no column of PIN's, or PostgreSQL would not let PIN widen it, and no
# function of ours, or every writer would need EXECUTE.
_OTHERS = "current_setting('talent_sync.is_sync', true) IS DISTINCT FROM 'on'"
_GUARDED = f"{_OTHERS} OR OLD.talent_status = NEW.talent_status OR NEW.blocked_at_adoption"
_MAY_REVOKE = """(has_table_privilege('identity.refresh_sessions', 'SELECT')
    AND has_table_privilege('identity.refresh_sessions', 'UPDATE'))"""
_CAN_SIGN_OUT = f"{_OTHERS} AND {_MAY_REVOKE}"
_CANNOT_SIGN_OUT = f"{_OTHERS} AND NOT {_MAY_REVOKE}"
_TRIGGERS = (
    (companies, "talent_restricts_company", "UPDATE", _GUARDED, "guard_company"),
    (users, "talent_restricts_user", "UPDATE", _GUARDED, "guard_user"),
    (companies, "older_sync_adds_company", "INSERT", _OTHERS, "guard_company"),
    (users, "older_sync_adds_user", "INSERT", _OTHERS, "guard_user"),
    (users, "block_ends_sessions", "UPDATE", _CAN_SIGN_OUT, "sign_out_blocked"),
    (users, "owner_ends_sessions", "UPDATE", _CANNOT_SIGN_OUT, "sign_out_as_owner"),
    (users, "new_phone_is_e164", "INSERT", _OTHERS, "check_phone"),
    (users, "changed_phone_is_e164", "UPDATE", _OTHERS, "check_phone"),
)


@dataclass(frozen=True)
class Change:
    table: str
    says: str
    statement: str
    column: str | None = None  # Set if a logical subscriber needs the same change to this column.


@dataclass
class Plan:
    problems: list[str] = field(default_factory=list)
    misreadings: list[str] = field(default_factory=list)  # The problems that spoil reading too.
    changes: list[Change] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


def may_adopt(table: Table) -> bool:
    return table in PINS_TABLES or table.name in _ALSO_ADOPTED


def wanted_columns(connection: Connection) -> PinColumns:
    """Return COLUMNS and STAMPS as this process has them, or as they were recorded if it has not."""
    is_recorded = schema.has_table(connection, "sync.reading_settings")
    settings = reading_settings.of(connection, "migrate") if is_recorded else {}
    settings |= PinTables.load().model_dump(exclude_none=True)
    given, stamps = settings.get("columns", {}), settings.get("stamps", {})
    columns: dict[str, dict[str, str]] = {}
    for table in PINS_TABLES:
        renamed = {ours: it for ours, it in given.get(table.name, {}).items() if ours != it}
        free = [each.name for each in table.columns if not fit.is_bookkeeping(each)]
        if wrong := renamed.keys() - {*free, "local_status"}:
            says = f"{table.name} has no {min(wrong)}. Our names, on the left, are"
            raise WrongCall(f"{PREFIX}COLUMNS is wrong: {says} {', '.join(free)}")
        names = {each.name: renamed.get(each.name, each.name) for each in table.columns}
        used = [*names.values(), *stamps.get(table.name, {})]
        if twice := [name for name in used if used.count(name) > 1]:
            says = f"{table.name}.{twice[0]} would have two uses"
            raise WrongCall(f"{PREFIX}COLUMNS or {PREFIX}STAMPS is wrong: {says}")
        if renamed:
            columns[table.name] = names
    return PinColumns(columns, {table: each for table, each in stamps.items() if each})


def is_remapped(connection: Connection, pin: PinColumns) -> bool:
    """Return whether these COLUMNS and STAMPS differ from the recorded ones."""
    recorded = PinColumns(**reading_settings.of(connection, "migrate"))
    return (recorded.columns, recorded.stamps) != (pin.columns, pin.stamps)


def as_it_is(table: Table, stored: Stored, pin: PinColumns) -> str:
    """Return a query that reads the table under our names, with a blank for each column that it lacks."""

    def value(column: Column[object]) -> str:
        blank = {"version": "0", "role": "''"}.get(column.name, "NULL")
        if (name := pin.name(table.name, column.name)) not in stored:
            return f"CAST({blank} AS {column.type.compile(DIALECT)})"
        if isinstance(column.type, String):  # PIN's may be a number or an enum.
            return f'"{name}"::text'
        return f'coalesce("{name}", 0)' if column.name == "version" else f'"{name}"'

    values = ", ".join(f'{value(each)} AS "{each.name}"' for each in table.columns)
    source = f"FROM {table.fullname}" if stored else "WHERE false"
    return f"SELECT {values} {source}"


def plan(
    connection: Connection,
    tables: Iterable[Table],
    pin: PinColumns,
    add_columns: bool = False,
    thorough: bool = True,
) -> Plan:
    """Check those of the tables that exist, and list what they need.

    Only a `thorough` plan checks the existing columns too, because that reads every row.
    """
    found = Plan()
    for table in filter(may_adopt, tables):
        stored = catalog.columns(connection, table.fullname)
        misread = list(fit.setting_problems(table, stored, pin))
        if stored:
            found.problems += fit.missing_columns(table, stored, pin, add_columns)
            found.changes += _column_changes(table, stored, pin)
            reading = replace(pin, stand_ins={table.fullname: as_it_is(table, stored, pin)})
            with assuming(connection, reading):
                found.changes += _index_changes(connection, table, pin, found.problems)
                if thorough:
                    misread += fit.misread_columns(connection, table, stored, pin)
                    found.problems += fit.unfillable_columns(table, stored, pin)
                    found.warnings += _warnings(table, stored, pin)
        else:
            found.problems += [
                f'the sync needs the name {table.fullname}, and PIN has "{name}": rename that table'
                for name in catalog.names_in(connection, str(table.schema))
                if name.lower() in (table.name, table.name.replace("_", ""))
            ]
        found.problems += misread
        found.misreadings += misread
        found.changes += _trigger_changes(connection, table)
    return found


def _column_changes(table: Table, stored: Stored, pin: PinColumns) -> Iterator[Change]:
    """Yield the columns to add, and the defaults and NULLs that the sync's writes need."""

    def alter(says: str, action: str, column: str | None = None) -> Change:
        return Change(table.fullname, says, f"ALTER TABLE {table.fullname} {action}", column)

    floor = version_floor(time.time())
    may_be_emptied = fit.inserted(table) - {"sync_source", "contacts_managed_by", "registered_via"}
    for column in table.columns:
        name, quoted = pin.name(table.name, column.name), pin.quoted(table.name, column.name)
        definition = str(CreateColumn(column).compile(dialect=DIALECT))
        default = re.search("DEFAULT (.*?)( NOT NULL)?$", definition)
        if (found := stored.get(name)) is None and column.name == "version":
            says = "add the column version, above any Version that readers hold"
            yield alter(says, f"ADD version BIGINT DEFAULT {floor} NOT NULL", name)
            yield alter("start the version of a new row at 0", "ALTER version SET DEFAULT 0")
        elif found is None:
            yield alter(f"add the column {name}", f"ADD {definition}", name)
        elif column.name == "version" and found.nullable:
            using = f"TYPE bigint USING coalesce({quoted}, {floor})"
            action = f"ALTER {quoted} SET DEFAULT 0, ALTER {quoted} SET NOT NULL"
            yield alter(f"fill {name} where it is NULL", f"ALTER {quoted} {using}")
            yield alter(f"make {name} required", action)
        elif default and not found.has_default:
            yield alter(f"give {name} a default", f"ALTER {quoted} SET DEFAULT {default[1]}")
        elif column.nullable and not found.nullable and column.name in may_be_emptied:
            # A block that also takes a number or a company away must not fail on a NULL.
            yield alter(f"let {name} be NULL", f"ALTER {quoted} DROP NOT NULL", name)


def _index_changes(
    connection: Connection, table: Table, pin: PinColumns, problems: list[str]
) -> Iterator[Change]:
    """Yield the declared indexes that the table lacks, and add to `problems` the rows that prevent one."""

    def spelled(expression: str) -> str:
        ours = rf"('[^']*')|\b({'|'.join(table.columns.keys())})\b(?!\()"
        return re.sub(ours, lambda part: part[1] or pin.quoted(table.name, part[2]), expression)

    stored = catalog.indexes(connection, table.fullname).values()
    taken = catalog.names_in(connection, str(table.schema))
    declared = [(f"ux_{table.name}_id", "btree", ["id"], "", True)]
    for index in sorted(table.indexes, key=lambda each: str(each.name)):
        options = index.dialect_options["postgresql"]
        keys = [each.name if isinstance(each, Column) else str(each) for each in index.expressions]
        where = "" if options["where"] is None else str(options["where"])
        declared.append((str(index.name), options["using"] or "btree", keys, where, index.unique))
    for name, method, keys, where, unique in declared:
        wanted = catalog.shape(method, [*map(spelled, keys)], spelled(where), unique)
        if any(each.serves_as(wanted) for each in stored):
            continue
        if unique:
            problems += fit.duplicates(connection, table, keys, where)
        candidates = chain([name], (f"{name}_{number}" for number in count(2)))
        free = next(each for each in candidates if each not in taken)
        kind = "unique index" if unique else "index"
        columns = ", ".join(map(spelled, keys))
        statement = f"CREATE {kind.upper()} {free} ON {table.fullname} USING {method} ({columns})"
        if where:
            statement += f" WHERE {spelled(where)}"
        yield Change(table.fullname, f"create the {kind} {free}", statement)


def _trigger_changes(connection: Connection, table: Table) -> Iterator[Change]:
    stored = catalog.triggers(connection, table.fullname)
    for owner, name, event, condition, function in _TRIGGERS:
        if owner is table and (name, function) not in stored:
            statement = (
                f"CREATE TRIGGER {name} AFTER {event} ON {table.fullname} FOR EACH ROW "
                f"WHEN ({condition}) EXECUTE FUNCTION identity.{function}()"
            )
            yield Change(table.fullname, f"create the trigger {name}", statement)


def _warnings(table: Table, stored: Stored, pin: PinColumns) -> Iterator[str]:
    """Describe the columns of PIN's that may need the sync's attention, and will not get it."""
    for each in fit.unknown(table, stored, pin):
        name = f"{table.fullname}.{each.name}"
        if each.has_trigger:
            continue
        if each.name in table.columns:
            theirs = pin.name(table.name, each.name)
            yield f"The sync uses {theirs}, and neither writes nor erases {name}."
        elif each.name in ("updated_at", "concurrency_stamp", "row_version"):
            yield f"The sync leaves {name} alone. If every write must change it, set STAMPS."
        elif table is role_assignments and each.name in ("status", "is_active"):
            yield f"The sync revokes a role by revoked_at, and leaves {name} alone: {fit.SEE_MANUAL}."


def carry_out(connection: Connection, changes: Iterable[Change], pin: PinColumns) -> None:
    """Replace the functions of the triggers on PIN's tables, and make the planned changes."""
    run_script(connection, "triggers.sql", pin, "users")
    for table, entity, new, blocked in (
        ("users", "user", "Invited", "Blocked"),
        ("companies", "company", "Active", "Suspended"),
    ):
        stamps = ", ".join(["updated_at", "concurrency_stamp", *pin.stamps.get(table, ())])
        guard = _script("guard.sql").format(
            table=table, entity=entity, new=new, blocked=blocked, stamps=stamps
        )
        execute(connection, replace(pin, stamps={}).spell(guard, table))
    execute(connection, *(each.statement for each in changes))


def run_script(connection: Connection, name: str, pin: PinColumns, table: str = "") -> None:
    """Run one of this folder's SQL files, in PIN's names."""
    execute(connection, pin.spell(_script(name), table))


def _script(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def execute(connection: Connection, *statements: str) -> None:
    """Run statements that are in PIN's names already."""
    for statement in statements:
        connection.exec_driver_sql(statement, execution_options={"no_parameters": True})


def lengths(connection: Connection, table: str) -> Mapping[str, int]:
    """Return the maximum length of each `varchar` column that has one, by our name for the column."""
    renamed = pin_columns(connection).columns.get(table.partition(".")[2], {})
    ours = {theirs: name for name, theirs in renamed.items()}
    found = catalog.columns(connection, table).values()
    return {
        ours.get(it.name, it.name): it.length for it in found if it.type == "varchar" and it.length
    }

"""Checks a database's privileges, encoding, rows and indexes, for `doctor` and `migrate`."""

import re
from collections.abc import Iterator

from sqlalchemy import Connection

from db.bulk import fetch, pin_columns, run
from db.setup import catalog
from domain.entities import SYNC_SOURCE

_ALL = ("SELECT", "INSERT", "UPDATE", "DELETE")
_NO_DELETE = ("SELECT", "INSERT", "UPDATE")
# The privileges that each table needs. In `sync` and `ops`, a table needs all four.
_NEEDED = {
    "identity": {
        **dict.fromkeys(("companies", "users", "role_assignments"), _NO_DELETE),
        **dict.fromkeys(("care_tickets", "talent_sync_states"), _NO_DELETE),
        "refresh_sessions": ("SELECT", "UPDATE"),
        "outbox": _ALL,
    },
    "news": {
        **dict.fromkeys(("author_replicas", "company_replicas"), _NO_DELETE),
        **dict.fromkeys(("seen_messages", "rejected_messages"), _ALL),
    },
}


def missing_privileges(connection: Connection, schemas: list[str]) -> list[str]:
    query = """
        SELECT nspname, relname, privilege, has_schema_privilege(pg_namespace.oid, 'USAGE') AS usable
        FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace,
            unnest(CAST(:all AS text[])) privilege
        WHERE nspname = ANY(:schemas) AND relkind = 'r'
            AND NOT (has_schema_privilege(pg_namespace.oid, 'USAGE')
                AND has_table_privilege(pg_class.oid, privilege))
        ORDER BY 1, 2
    """
    found = []
    for schema, table, privilege, usable in run(connection, query, schemas=schemas, all=list(_ALL)):
        needed = _NEEDED.get(schema, {table: _ALL, "alembic_version": ("SELECT",)})
        if not usable:
            found.append(f"USAGE on the schema {schema}")
        elif privilege in needed.get(table, ()):
            found.append(f"{privilege} on {schema}.{table}")
    functions = """
        SELECT DISTINCT nspname::text FROM pg_proc JOIN pg_namespace ON pg_namespace.oid = pronamespace
        WHERE nspname = ANY(:schemas) AND prorettype <> 'trigger'::regtype
            AND (nspname <> 'identity' OR proname ~ '^(set|announce|own|stricter)_(user|company|status)')
            AND NOT has_function_privilege(pg_proc.oid, 'EXECUTE') ORDER BY 1
    """
    ours = [each for each in schemas if each != "news"]
    for schema in run(connection, functions, schemas=ours).scalars():
        found.append(f"EXECUTE on the functions of {schema}")
    return list(dict.fromkeys(found))


def encoding_problem(connection: Connection) -> str | None:
    encoding = run(connection, "SHOW server_encoding").scalar()
    if encoding == "UTF8":
        return None
    return f"the database's encoding is {encoding}, which cannot hold every name"


def _some_rows(connection: Connection, table: str, condition: str) -> tuple[int, str | None]:
    """Return how many rows that are not Archived meet the condition, and the id of one of them."""
    rows = f"{table} WHERE status <> 'Archived' AND {condition}"
    count, example = run(connection, f"SELECT count(*), min(id::text) FROM {rows}").one()
    return count, example


def numbers_not_in_e164(connection: Connection) -> tuple[int, str | None]:
    return _some_rows(connection, "identity.users", "phone_number !~ '^[+][1-9][0-9]{1,14}$'")


def unmanaged_links(connection: Connection) -> Iterator[str]:
    """Describe the rows that link to a Talent entity but are not replicas, so Talent's blocks miss them."""
    for table, entity in (("identity.companies", "tenant"), ("identity.users", "user")):
        link = f"external_talent_{entity}_id"
        is_replica = f"({link}, sync_source) IS NOT DISTINCT FROM (id, '{SYNC_SOURCE}')"
        count, example = _some_rows(connection, table, f"{link} IS NOT NULL AND NOT {is_replica}")
        if count:
            yield f"{count:,} row(s) of {table}, such as {example}, have an {link}"


def indexes_over_ended_rows(connection: Connection) -> list[str]:
    """Return the unique indexes that prevent reusing an Archived user's number or a revoked role."""
    pin, found = pin_columns(connection), []
    for table, names, only_live in (
        ("users", ["phone_number"], "'Archived'|'Active'"),
        ("role_assignments", ["user_id", "role", "role_id", "scope_type", "scope_id"], "."),
    ):
        keys = {pin.name(table, name).lower() for name in names}
        found += [
            f"identity.{name}"
            for name, index in catalog.indexes(connection, f"identity.{table}").items()
            if index.unique
            and not re.search(only_live, index.condition)
            and set(index.keys) <= keys
        ]
    return sorted(found)


def row_security_problem(connection: Connection) -> str | None:
    """Name the policies that could hide rows of the sync's tables from this user, if there are any."""
    query = """
        SELECT pg_class.oid::regclass::text,
            coalesce('policy ' || string_agg(polname, ', ' ORDER BY polname), 'no policy')
        FROM pg_class LEFT JOIN pg_policy ON polrelid = pg_class.oid
        WHERE relrowsecurity AND row_security_active(pg_class.oid) AND (
            relnamespace::regnamespace::text IN ('sync', 'ops')
            OR relnamespace::regnamespace::text IN ('identity', 'news') AND relname = ANY(:tables)
        )
        GROUP BY 1 ORDER BY 1
    """
    rows = run(connection, query, tables=[*_NEEDED["identity"], *_NEEDED["news"]])
    found = ", ".join(f"{table} ({policies})" for table, policies in rows)
    return f"row-level security can hide rows of {found} from this user" if found else None


def parameter_logging_problem(connection: Connection) -> tuple[str, str] | None:
    """Return a setting that logs statements, and the one that adds their parameters, if both are on."""
    query = """
        SELECT logging, length FROM (VALUES
            ('log_min_duration_statement', '{-1}'::text[], 'log_parameter_max_length'),
            ('log_min_duration_sample', '{-1}', 'log_parameter_max_length'),
            ('log_transaction_sample_rate', '{0}', 'log_parameter_max_length'),
            ('log_statement', '{none,ddl}', 'log_parameter_max_length'),
            ('auto_explain.log_min_duration', '{-1}', 'auto_explain.log_parameter_max_length')
        ) settings (logging, harmless, length)
        WHERE current_setting(logging, true) <> ALL(harmless) AND current_setting(length, true) <> '0'
    """
    return next(iter(fetch(connection, query)), None)

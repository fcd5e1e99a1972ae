"""What the roles need of the database, for `doctor` to check."""

from sqlalchemy import Connection

from db.bulk import run

_ALL = ("SELECT", "INSERT", "UPDATE", "DELETE")
# In `identity`, only these. In a schema of the sync's own, every table needs all four.
_SHARED = {
    **dict.fromkeys(
        ("companies", "users", "role_assignments", "care_tickets", "talent_sync_states"), _ALL[:3]
    ),
    "refresh_sessions": ("SELECT", "UPDATE"),
    "outbox": _ALL,
}
_NEWS = {
    **dict.fromkeys(("author_replicas", "company_replicas"), _ALL[:3]),
    **dict.fromkeys(("seen_messages", "rejected_messages"), _ALL),
}


def missing(connection: Connection, schemas: list[str]) -> list[str]:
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
        needed = {"identity": _SHARED, "news": _NEWS}.get(
            schema, {table: _ALL, "alembic_version": _ALL[:1]}
        )
        if not usable:
            found.append(f"USAGE on the schema {schema}")
        elif privilege in needed.get(table, ()):
            found.append(f"{privilege} on {schema}.{table}")
    return list(dict.fromkeys(found))

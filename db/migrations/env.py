"""Alembic's entry point. `db.schema` gives it the connection."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], version_table_schema="ops")
context.run_migrations()

from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from db import schema
from db.tables import identity, ops, sync
from news import tables as news_tables


def test_the_migrations_give_the_declared_schema(database):
    declared = [identity.metadata, sync.metadata, ops.metadata, news_tables.metadata]
    options = {
        "include_schemas": True,
        "version_table_schema": "ops",
        "compare_server_default": True,
    }
    with database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, declared) == []
        assert context.get_current_revision() == schema.REVISION

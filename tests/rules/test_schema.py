from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from db import tables
from db.common import schema
from db.common import tables as common_tables
from news import tables as news_tables


def test_the_migrations_give_the_declared_schema(database):
    declared = [tables.metadata, common_tables.metadata, news_tables.metadata]
    options = {
        "include_schemas": True,
        "version_table_schema": "ops",
        "compare_server_default": True,
    }
    with database.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, declared) == []
        assert context.get_current_revision() == schema.REVISION

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from admin.actions.migrating import bring_up_to_date
from db import schema
from db.engine import connect
from db.tables import identity, ops, sync
from news import tables as news_tables


@pytest.mark.parametrize("start", [None, "0001"], ids=["a new database", "format 1"])
def test_migrate_gives_the_declared_schema(empty_database_url, start):
    declared = [identity.metadata, sync.metadata, ops.metadata, news_tables.metadata]
    options = {
        "include_schemas": True,
        "version_table_schema": "ops",
        "compare_server_default": True,
        # Alembic compares expressions by their spelling. The next test covers these indexes.
        "include_object": lambda _, name, *__: (
            name not in ("ix_companies_words", "ix_inbox_search", "ix_history_correlation_id")
        ),
    }
    pool = connect(empty_database_url)
    with pool.begin() as connection:
        if start:
            schema.run_alembic(connection, stamp=False, to=start)
        bring_up_to_date(connection)
        context = MigrationContext.configure(connection, opts=options)
        assert compare_metadata(context, declared) == []
        assert context.get_current_revision() == schema.REVISION
        assert connection.exec_driver_sql("SELECT to_regproc('identity.set_user_status')").scalar()
    pool.dispose()


def test_a_migrated_database_has_the_very_indexes_of_a_new_one(empty_database_url, database):
    """Alembic's comparison does not look at an index's condition, which the plans depend on."""
    query = "SELECT indexdef FROM pg_indexes WHERE schemaname <> 'pg_catalog' ORDER BY 1"
    pool = connect(empty_database_url)
    with pool.begin() as connection:
        schema.run_alembic(connection, stamp=False)
        assert list(connection.exec_driver_sql(query).mappings()) == database.rows(query)
    pool.dispose()

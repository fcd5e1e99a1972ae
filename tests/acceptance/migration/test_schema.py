"""`migrate` gives the same schema from any start, and no command runs on a newer one."""

from contextlib import closing

import pytest

from tests.support import stored
from tests.support.database import Database, migrate
from tests.support.released import FORMAT_1, FORMAT_2, run_migrate

# PostgreSQL spells each definition itself, so equal objects have equal text. Only a default keeps
# the spelling that it was given, 0 or '0'::bigint, so its quotes and casts are left out.
_DEFINITIONS = r"""
    WITH ours AS (
        SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname <> 'information_schema'
    ), tables AS (
        SELECT oid, oid::regclass AS name, relkind, relpersistence, reloptions FROM pg_class
        WHERE relnamespace IN (TABLE ours) AND relkind IN ('r', 'p', 'v', 'm')
    )
    SELECT concat_ws(' ', 'table', name, relkind, relpersistence,
        ARRAY(SELECT unnest(reloptions) ORDER BY 1)) AS definition
    FROM tables
    UNION ALL
    SELECT concat_ws(' ', 'column', name, attname, format_type(atttypid, atttypmod),
        CASE WHEN attnotnull THEN 'NOT NULL' END,
        regexp_replace(pg_get_expr(adbin, adrelid), '''|::\w+', '', 'g'),
        attidentity, attgenerated, attstorage, col_description(attrelid, attnum))
    FROM tables JOIN pg_attribute ON attrelid = tables.oid AND attnum > 0 AND NOT attisdropped
    LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    UNION ALL
    SELECT concat_ws(' ', 'constraint', name, conname, pg_get_constraintdef(pg_constraint.oid))
    FROM tables JOIN pg_constraint ON conrelid = tables.oid AND contype <> 'n'  -- The columns show NOT NULL.
    UNION ALL
    SELECT pg_get_indexdef(indexrelid) FROM tables JOIN pg_index ON indrelid = tables.oid
    UNION ALL
    SELECT pg_get_triggerdef(pg_trigger.oid)
    FROM tables JOIN pg_trigger ON tgrelid = tables.oid AND NOT tgisinternal
    UNION ALL
    SELECT pg_get_functiondef(oid) FROM pg_proc WHERE pronamespace IN (TABLE ours)
"""


def definitions(url):
    with closing(Database(url)) as db:
        return {
            f"revision {stored.revision(db)}",
            *(row["definition"] for row in db.rows(_DEFINITIONS)),
        }


@pytest.mark.parametrize("commit", [FORMAT_1, FORMAT_2], ids=["format 1", "format 2"])
def test_a_migrated_database_has_the_schema_of_a_new_one(
    empty_database_url, database_url, released, commit
):
    run_migrate(released(commit), empty_database_url)

    migrate(empty_database_url)

    new = definitions(database_url)
    assert sorted(definitions(empty_database_url) ^ new) == []
    for name in ("ix_companies_words", "identity.set_user_status", "talent_restricts_user"):
        assert any(name in definition for definition in new)


@pytest.mark.parametrize("command", ["migrate", "status", "republish"])
def test_a_newer_schema_is_named_in_a_plain_line(deployment, command):
    deployment.db.run(stored.SET_REVISION("0099"))

    done = deployment.cli(command)

    [line] = done.stderr.splitlines()
    assert done.returncode == 1
    assert "revision 0099" in line and "upgrade talent-sync" in line


def test_migrate_refreshes_the_sql_functions_when_the_revision_has_not_changed(database):
    current = definitions(database.url)
    database.run("""
        CREATE OR REPLACE FUNCTION identity.publish_user(id uuid) RETURNS void LANGUAGE sql AS '';
        DROP FUNCTION identity.set_user_status
    """)
    assert definitions(database.url) != current

    migrate(database.url)

    assert definitions(database.url) == current

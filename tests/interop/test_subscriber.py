"""A real logical subscriber of PIN's users goes on through `migrate`, if it is changed as `migrate` says."""

import re
from contextlib import closing

import pytest

from devstack.postgres import Postgres
from tests.support import older_sync as old
from tests.support.database import Database
from tests.support.pin import Pin
from tests.support.processes import running
from tests.support.released import ROOT
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("logical")
    with running(Postgres(folder, settings=["--wal_level=logical"])) as server:
        yield server


@pytest.fixture
def database_url(server):
    return server.create_database("pin")


def test_migrate_waits_for_the_subscriber_which_then_follows_the_sync(
    server, database, setting, cli, sync
):
    old.create(database)
    database.run(
        old.page_sql("bridge_role") + "; CREATE PUBLICATION reports FOR TABLE identity.users"
    )
    database.run("SELECT pg_create_logical_replication_slot('reports', 'pgoutput')")
    for name, value in old.SETTINGS.items():
        setting(name, value)
    with closing(Database(server.create_database("reports"))) as reports:
        reports.run((ROOT / "examples/pin-tables.sql").read_text("utf-8"))
        reports.run(
            "CREATE SUBSCRIPTION reports CONNECTION :url PUBLICATION reports WITH (create_slot = false)",
            url=database.url,
        )
        wait_for(lambda: Pin(reports).user(old.PHONELESS))

        refused = cli("migrate")
        assert refused.code == 1
        assert "the publication reports has identity.users" in refused.err
        reports.run("\n".join(re.findall("ALTER TABLE .*", refused.err)))
        assert cli("migrate", "--subscribers-ready").code == 0
        sync.together(old.user(old.PHONELESS, PhoneNumber=None, Status="Blocked"))

        wait_for(lambda: Pin(reports).user(old.PHONELESS) == Pin(database).user(old.PHONELESS))
        assert Pin(reports).user(old.PHONELESS)["status"] == "Blocked"
    assert cli("migrate").code == 0

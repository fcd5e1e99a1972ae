"""Every role and command behind PgBouncer in transaction mode."""

import psycopg
import pytest

from tests.support import builders as b
from tests.support import stored
from tests.support.pgbouncer import PgBouncer
from tests.support.processes import running
from tests.support.rig import ROLES, Rig
from tests.support.waiting import wait_for


@pytest.fixture
def pooler(tmp_path, postgres):
    with running(PgBouncer(tmp_path, postgres)) as server:
        yield server


@pytest.fixture
def deployment(unmigrated, pooler):
    unmigrated.env["TALENT_SYNC_DATABASE_URL"] = pooler.in_front_of(unmigrated.db.url)
    assert unmigrated.cli("migrate").returncode == 0
    return unmigrated


def test_every_role_works_through_a_restart_of_the_server_and_of_the_pooler(deployment, pooler):
    deployment.start(*ROLES, "api")
    rig = Rig(deployment, seed=4)
    with rig.load(600, seconds=6):
        for server in (deployment.postgres, pooler):
            rig.see_events_flow()
            server.kill()
            server.start()
    rig.verify()

    assert "talent_sync_lag_seconds" in deployment.metrics()
    finished = stored.finished_entries(deployment.db)
    assert [each for each in finished if "INTERNAL" in (each["code"] or "")] == []


def test_every_command_works_and_leaves_nothing_in_a_session(deployment, pooler, pin, export):
    def run(*arguments, code=0):
        done = deployment.cli(*arguments)
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout

    url = pooler.in_front_of(deployment.db.url)
    others = [psycopg.connect(url) for _ in range(8)]
    for each in others:  # So that the pool has several connections to go round.
        each.execute("SELECT 1")
    for each in others:
        each.commit()
    deployment.start("worker", "beat")

    flawed = export(b.tenant(), b.user(), b.user(id=b.OTHER_USER, Status="Odd"))
    run("import", flawed, "--wait", code=1)
    newer = export(b.tenant(), b.user(2, Status="Deleted"))
    assert "behind 1" in run("verify", newer, "--repair", "--wait", code=1)
    assert "No drift" in run("verify", newer)
    run("dlq", "replay", "--all")
    wait_for(pin.letters)
    for command in (
        "dlq discard --all",
        f"erase {b.USER}",
        "republish",
        "roles restore --since 2020-01-01",
        "incidents close --kind GAP",
    ):
        run(*command.split(), "--reason", "test")
    for command in (
        "status",
        f"inspect {b.USER}",
        "doctor",
        "audit",
        "awaiting",
        "conflicts list",
        "migrate",
    ):
        run(*command.split())

    left = """
        SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
        UNION ALL SELECT name FROM pg_cursors WHERE is_holdable
        UNION ALL SELECT name FROM pg_prepared_statements
        UNION ALL SELECT relname FROM pg_class WHERE relpersistence = 't'
    """
    for each in others * 2:
        assert each.execute(left, prepare=False).fetchall() == []
    for each in others:
        each.close()

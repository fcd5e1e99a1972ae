"""A role that meets another revision waits, says why, stays alive and writes nothing."""

import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest

from db import schema
from db.engine import transaction
from db.errors import Locked
from runtime import liveness
from runtime.errors import Migrating, NewerSchema, OlderSchema
from tests.support import builders as b
from tests.support import stored
from tests.support.credentials import bearer
from tests.support.pin import Pin
from tests.support.waiting import wait_for

POSTS = {"posts": [{"author_user_id": b.USER}]}


def every_row(db):
    """Return each row's version, which any write changes."""
    tables = db.rows("SELECT relid::regclass::text AS name FROM pg_stat_user_tables")
    query = "SELECT ctid::text, xmin::text FROM {name} ORDER BY 1"
    return {table["name"]: db.rows(query.format(**table)) for table in tables}


def wait_for_signs_of_life(folder):
    """Wait until each role has touched its file from now on."""
    began = time.time()

    def touched():
        files = [each for each in folder.glob("*.alive") if each.stat().st_mtime > began]
        return {each.stem.rpartition("-")[2] for each in files}

    wait_for(lambda: touched() >= set(liveness.ROLES))


@pytest.mark.parametrize(("revision", "error"), [("0002", OlderSchema), ("0099", NewerSchema)])
def test_no_transaction_opens_at_another_revision(database, revision, error):
    database.run(stored.SET_REVISION(revision))

    with pytest.raises(error, match=f"at revision {revision}"), transaction():
        pass


def test_a_migration_waits_for_the_transactions_that_are_open(database):
    with (
        transaction(),
        pytest.raises(Locked),
        transaction(any_revision=True, lock_seconds=0.01) as migration,
    ):
        schema.run_alembic(migration, stamp=False)


def test_a_transaction_that_waited_for_a_migration_sees_its_revision(database):
    def begin():
        with transaction(lock_seconds=60):
            pass

    with ThreadPoolExecutor(1) as thread, transaction(any_revision=True) as migration:
        schema.fence(migration)
        waiting = thread.submit(begin)
        wait_for(lambda: database.rows("SELECT pid FROM pg_locks WHERE NOT granted"))
        migration.exec_driver_sql(stored.SET_REVISION("0099"))

    assert isinstance(waiting.exception(), NewerSchema)


def test_the_api_stays_ready_and_serves_the_feed_during_a_migration(stranger, api):
    with transaction(any_revision=True) as migration:
        schema.fence(migration)

        with pytest.raises(Migrating), transaction(lock_seconds=0.01):
            pass
        ready = stranger.get("/healthz")
        assert (ready.status_code, ready.json()["status"]) == (200, "waiting")
        assert api.post("/news/signatures", json=POSTS).status_code == 200


@pytest.mark.slow
def test_roles_that_start_before_the_first_migrate_wait_for_it(deploy, tmp_path):
    with deploy(migrated=False) as deployment:
        deployment.env["TMPDIR"] = str(tmp_path)
        spare, *roles = deployment.launch("worker", *liveness.ROLES, "api")
        deployment.send(b.tenant(), b.user())
        for role in [spare, *roles]:
            wait_for(lambda role=role: "run `talent-sync migrate`" in role.output())
        assert spare.stop() == 0
        wait_for_signs_of_life(tmp_path)
        assert httpx.get(f"{roles[-1].start().url}/healthz", timeout=60).status_code == 503
        assert deployment.redis.keys() == []

        deployment.cli("migrate").check_returncode()

        wait_for(lambda: deployment.db.rows("TABLE news.author_replicas"))
        assert httpx.get(f"{roles[-1].url}/healthz", timeout=60).json() == {"status": "ok"}
        assert all(role.running for role in roles)


def test_a_role_that_starts_between_migrate_and_the_grants_waits_for_them(deployment):
    user, url = deployment.db.add_user()
    [beat] = deployment.launch("beat", database_url=url)
    wait_for(lambda: "InsufficientPrivilege" in beat.output())

    deployment.db.run(f"ALTER USER {user} SUPERUSER")

    wait_for(lambda: '"ready"' in beat.output())


@pytest.mark.slow
def test_running_roles_stop_writing_when_a_later_release_migrates(deployment, tmp_path):
    deployment.env["TMPDIR"] = str(tmp_path)
    *roles, api = deployment.start(*liveness.ROLES, "api")
    db, topics, pin = deployment.db, deployment.topics, Pin(deployment.db)
    client = httpx.Client(base_url=api.url, headers=bearer(deployment.jwt_secret), timeout=60)
    deployment.send(b.tenant(), b.user())
    wait_for(lambda: db.rows("TABLE news.author_replicas") and pin.quiet())

    with db.engine.begin() as later_migrate:
        later_migrate.exec_driver_sql(stored.LOCK_REVISION)
        later_migrate.exec_driver_sql(stored.SET_REVISION("0099"))
        later_migrate.exec_driver_sql(f"SELECT identity.publish_user('{b.USER}')")
    rows, ends = every_row(db), deployment.ends(*topics.outgoing)
    deployment.send(b.user_blocked(2))

    assert "revision 0099" in client.get("/healthz").raise_for_status().json()["detail"]
    for role in [*roles, api]:
        wait_for(lambda role=role: "revision 0099" in role.output())
    wait_for_signs_of_life(tmp_path)
    deployment.redis.lpush("dlq", "a task of the later release")
    wait_for_signs_of_life(tmp_path)
    [post] = client.post("/api/v1/news/signatures", json=POSTS).json()["posts"]
    assert post["author"]["display_name"] == "Образец Образцова"
    assert client.get("/api/v1/status").status_code == 503
    assert (every_row(db), deployment.ends(*topics.outgoing)) == (rows, ends)
    assert deployment.redis.lpop("dlq") == b"a task of the later release"

    db.run(stored.SET_REVISION(schema.REVISION))

    wait_for(lambda: db.value("SELECT status FROM news.author_replicas") == "Blocked")
    assert pin.letters() == pin.incidents() == []
    client.close()

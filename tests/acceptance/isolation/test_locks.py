"""A row that other code keeps locked delays only its own aggregate."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from sqlalchemy import text

from tests.support import builders as b
from tests.support import stored, triggers
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@contextmanager
def locking(deployment, table, column, keys):
    with deployment.db.engine.begin() as other_code:
        query = f"SELECT FROM identity.{table} WHERE {column}::text = ANY(:keys) FOR UPDATE"
        assert other_code.execute(text(query), {"keys": keys}).rowcount
        yield


@pytest.mark.parametrize(
    ("table", "column"),
    [("users", "id"), ("refresh_sessions", "user_id"), ("role_assignments", "user_id")],
)
def test_no_task_waits_for_locked_users(deployment, pin, managers, server_log, table, column):
    deployment.start("bridge", "worker")  # With no beat, only a task's own retry can bring it back.
    free, *locked = managers(31)
    for key in locked:
        pin.sign_in(key)
    archived = "status = 'Archived'"

    with locking(deployment, table, column, locked):
        deployment.send(*[b.user_deleted(2, key) for key in (*locked, free)])
        wait_for(lambda: pin.user(free)["status"] == "Archived")
        assert pin.count_users(archived) == 1

    wait_for(lambda: pin.count_users(archived) == 31)
    assert "lock timeout" not in server_log()
    assert '"waiting"' not in deployment.logs()


def test_no_task_waits_for_the_locked_company_of_new_users(deployment, pin, managers, server_log):
    deployment.start("bridge", "worker")
    [colleague] = managers(1)

    with locking(deployment, "companies", "id", [b.COMPANY]):
        deployment.send(*[b.user(id=b.new_id(), PhoneNumber=None) for _ in range(200)])
        deployment.send(b.user_blocked(2, colleague))
        wait_for(lambda: pin.user(colleague)["status"] == "Blocked")

    wait_for(lambda: pin.count_users() == 201)
    assert "lock timeout" not in server_log()


def test_a_locked_user_has_one_retry_however_many_events_it_gets(deployment, pin, managers, status):
    stored.keep_written_messages(deployment.db)
    deployment.start("bridge", "worker", task_size=1)
    [key] = managers(1)

    with locking(deployment, "users", "id", [key]):
        for version in range(2, 17):
            deployment.send((b.user_unblocked if version % 2 else b.user_blocked)(version, key))
        wait_for(lambda: status()["pending"] == 15)
        wait_for(lambda: deployment.redis.hlen("unacked") + deployment.redis.llen("sync") == 1, 30)

    wait_for(lambda: pin.user(key)["replica_version"] == 16)
    assert sum(row["event_type"] == "UserBlockedKafkaEvent" for row in pin.outbox(key)) == 8


def test_take_number_holds_nothing_up_while_the_holder_is_locked(deployment, pin, managers):
    deployment.start("bridge", "worker")
    [claimant] = managers(1)
    pin.add_investor()
    deployment.send(b.user(2, id=claimant))
    [letter] = wait_for(lambda: deployment.answer("dlq", "list"))
    command = ("conflicts", "take-number", letter["id"], "--reason", "checked")

    with ThreadPoolExecutor() as pool, locking(deployment, "users", "id", [b.INVESTOR]):
        taking = pool.submit(deployment.cli, *command)
        deployment.send(b.user_blocked(3, claimant))
        refusal = taking.result(30)
        wait_for(lambda: pin.user(claimant)["status"] == "Blocked")

    assert (refusal.returncode, "keeps a row locked" in refusal.stderr) == (1, True)
    assert pin.user(b.INVESTOR)["phone_number"] == b.PHONE
    deployment.send(b.user_unblocked(4, claimant))
    wait_for(lambda: pin.user(claimant)["status"] != "Blocked")
    assert deployment.cli(*command).returncode == 0
    wait_for(lambda: pin.user(claimant)["phone_number"] == b.PHONE)


def test_republish_holds_no_user_while_it_waits_for_a_locked_one(deployment, pin, managers):
    deployment.start("bridge", "worker")
    first, last = sorted(managers(2))

    with ThreadPoolExecutor() as pool:
        with locking(deployment, "users", "id", [last]):
            running = pool.submit(deployment.cli, "republish")
            wait_for(lambda: pin.user(first)["version"] > 1, 30)
            deployment.send(b.user_blocked(2, first))
            wait_for(lambda: pin.user(first)["status"] == "Blocked")
            assert pin.user(last)["version"] == 1
        assert running.result().returncode == 0

    assert pin.user(last)["version"] > 1


def test_a_race_for_a_number_leaves_no_one_elses_data_in_postgresqls_log(
    deployment, pin, managers, server_log, export
):
    deployment.start("bridge", "worker", "beat")
    managers(1)
    person = {"FullName": b.full_name("Тайнова", "Secretova"), "Email": "hidden@example.com"}
    others = [b.user(id=b.new_id(), PhoneNumber=f"+7999555{n:04}", **person) for n in range(40)]
    # PIN's own registration commits just after the sync has found the number free.
    with triggers.closed_gate(deployment.db, "INSERT ON identity.users", "NEW.type <> 'Investor'"):
        assert deployment.cli("import", export(b.user(**person), *others)).returncode == 0
        wait_for(lambda: triggers.is_anyone_at_the_gate(deployment.db))
        pin.add_investor()

    wait_for(lambda: pin.state().get("status") == "Conflict")
    wait_for(lambda: pin.count_users() == 42)
    deployment.db.run("DO $$ BEGIN RAISE WARNING 'the race is over'; END $$")
    wait_for(lambda: "the race is over" in server_log())
    personal = ("Тайнова", "Secretova", "hidden", "999555", b.PHONE)
    assert [each for each in personal if each in server_log()] == []

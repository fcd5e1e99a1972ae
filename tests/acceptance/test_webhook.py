"""Dead letters, tickets and incidents reach a real HTTP server at least once."""

import pytest

from db import notifications
from db.engine import transaction
from devstack.machine import free_port
from runtime.settings import Settings
from tasks import dlq as task
from tests.support import builders as b
from tests.support import stored
from tests.support.waiting import wait_for
from tests.support.webhook import DRIP, HANG, SECRET


@pytest.fixture
def notify(database, redis_server, monkeypatch):
    """Run the task in this process, for whatever is due."""
    monkeypatch.setenv("TALENT_SYNC_REDIS_URL", redis_server.url())

    def run(url):
        monkeypatch.setenv("TALENT_SYNC_DLQ_WEBHOOK_URL", url)
        Settings.load.cache_clear()
        task.dlq([row["letter_id"] for row in stored.notifications(database)])

    return run


def test_a_conflict_and_its_ticket_arrive_after_a_timeout_and_errors(deployment, pin, webhook):
    webhook.answers = [HANG, 500, 302]
    pin.add_investor()
    deployment.start("bridge", "worker", "beat", dlq_webhook_url=webhook.url)

    deployment.send(b.tenant(), b.user())

    wait_for(lambda: len(webhook.taken) == 2 and not stored.notifications(deployment.db))
    [letter], code = pin.letters(), "IDENTITY_SYNC_PHONE_CONFLICT"
    ticket = deployment.db.value("SELECT id::text FROM identity.care_tickets")
    assert sorted(webhook.taken, key=lambda body: body["kind"]) == [
        {
            "kind": "care_ticket",
            "id": ticket,
            "code": code,
            "dead_letter_id": letter["id"],
            "user_id": b.USER,
            "holder_user_id": b.INVESTOR,
            "text": f"talent-sync: care ticket {ticket}, {code} for User {b.USER}",
        },
        {
            "kind": "dead_letter",
            "id": letter["id"],
            "code": code,
            "aggregate_type": "User",
            "external_id": b.USER,
            "text": f"talent-sync: dead letter {letter['id']}, {code} for User {b.USER}",
        },
    ]
    errors = [line["event"] for line in deployment.log_lines() if line["level"] == "error"]
    assert sorted(errors) == ["care ticket", "dead letter"]
    assert "the webhook is unavailable: TimeoutError" in deployment.logs()
    assert SECRET not in deployment.logs()


def test_a_contradiction_opens_and_reaches_the_webhook_with_no_operator(deployment, pin, webhook):
    deployment.start("bridge", "worker", "beat", dlq_webhook_url=webhook.url)

    deployment.send(b.tenant(), b.user(999), b.user_blocked(2))

    wait_for(lambda: webhook.taken and not stored.notifications(deployment.db))
    [incident] = pin.incidents()
    assert webhook.taken == [
        {
            "kind": "incident",
            "id": incident["id"],
            "code": "CONTRADICTION",
            "aggregate_type": "User",
            "external_id": b.USER,
            "text": f"talent-sync: incident {incident['id']}, CONTRADICTION for User {b.USER}",
        }
    ]


def test_an_incident_is_announced_once_and_outlasts_a_refusal(
    sync, pin, database, notify, webhook, setting
):
    setting("DLQ_WEBHOOK_URL", webhook.url)
    stored.open_gap_incident(database, "bridge users")
    webhook.answers = [500]

    for _ in range(3):
        sync.watch()
        stored.make_notifications_due(database)
        notify(webhook.url)

    [incident] = pin.incidents()
    assert len(webhook.tried) == 2
    assert [each["text"] for each in webhook.taken] == [
        f"talent-sync: incident {incident['id']}, GAP"
    ]


def test_a_webhook_that_drips_its_answer_gets_one_caller_a_deadline_and_no_transaction(
    deployment, pin, webhook
):
    webhook.answers = [DRIP] * 100
    deployment.start("bridge", "worker", "beat", dlq_webhook_url=webhook.url)
    deployment.send(*[b.tenant(id=b.new_id(), Type="Bank") for _ in range(6)])
    wait_for(lambda: webhook.tried)
    deployment.send(b.tenant())
    wait_for(pin.company)

    idle = """
        SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()
            AND state = 'idle in transaction' AND state_change < now() - interval '2 seconds'
    """
    wait_for(lambda: deployment.db.value(idle) or len(webhook.tried) >= 3)
    assert deployment.db.value(idle) == 0
    assert "the webhook is unavailable: TimeoutError" in deployment.logs()


def test_a_refused_notification_backs_off_and_holds_up_no_other(sync, database, notify, webhook):
    sync.together(b.tenant(Type="Bank"), b.tenant(id=b.OTHER_COMPANY, Type="Bank"))
    stored.set_notification_attempts(database, 8)
    webhook.answers = [500]

    notify(webhook.url)
    notify(webhook.url)

    assert (len(webhook.tried), len(webhook.taken)) == (2, 1)
    assert [each["attempts"] for each in stored.notifications(database)] == [9]

    stored.make_notifications_due(database)
    notify(webhook.url)

    assert {body["external_id"] for body in webhook.taken} == {b.COMPANY, b.OTHER_COMPANY}


def test_each_failure_doubles_the_wait_up_to_five_minutes(sync, database):
    sync.together(b.tenant(Type="Bank"))
    ids, waits = [each["id"] for each in stored.notifications(database)], []
    with transaction() as connection:  # In one transaction, now() stands still.
        for _ in range(11):
            notifications.postpone(connection, ids, task.LONGEST_BACKOFF_SECONDS)
            wait = connection.exec_driver_sql(stored.NOTIFICATION_WAIT).scalar()
            waits.append(wait.total_seconds())

    assert waits == [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300]


def test_a_closed_port_keeps_the_notification_and_its_url_out_of_the_log(
    sync, database, notify, capfd
):
    sync.together(b.tenant(Type="Bank"))

    notify(f"http://user:{SECRET}@127.0.0.1:{free_port()}/{SECRET}")

    log = capfd.readouterr().err
    assert [each["attempts"] for each in stored.notifications(database)] == [1]
    assert '"dead letter"' in log
    assert SECRET not in log


def test_without_a_webhook_the_log_line_is_the_notification(sync, database, notify, capfd):
    sync.together(b.tenant(Type="Bank"))

    notify("")

    assert "IDENTITY_SYNC_UNKNOWN_ENUM" in capfd.readouterr().err
    assert stored.notifications(database) == []

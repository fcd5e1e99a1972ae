"""From Talent's topics to PIN's, through real processes and the real broker."""

import base64
import json
import re
import time
from unittest.mock import ANY

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support import builders as b
from tests.support.pin import Pin
from tests.support.waiting import wait_for

TRACEPARENT = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


@pytest.fixture(scope="module")
def deployment(deploy):
    """Run one deployment for the whole module, so each test must bring ids of its own."""
    settings = {"retry_base_seconds": 0.2, "retry_max_seconds": 0.8, "retry_attempts": 3}
    with deploy(**settings) as deployment:
        deployment.start("flower")
        deployment.start("bridge", "worker", "beat", "api")
        deployment.send(b.tenant())
        wait_for(Pin(deployment.db).company)
        yield deployment


def published(deployment, topic, key, count):
    def found():
        records = [record for record in deployment.published(topic) if record.key == key]
        return records if len(records) >= count else None

    return wait_for(found)


def flower(deployment, path):
    url = deployment.process("flower").url + path
    return httpx.get(url, auth=("admin", deployment.flower_password), timeout=60)


def flower_tasks(deployment, key):
    tasks = flower(deployment, "/api/tasks").json().values()
    return [task for task in tasks if key in (task["args"] or "")]


def metric(deployment, name, **labels):
    text = deployment.metrics()
    samples = [each for family in text_string_to_metric_families(text) for each in family.samples]
    found = [
        each for each in samples if each.name == name and labels.items() <= each.labels.items()
    ]
    assert found, name
    return sum(each.value for each in found)


def logged(deployment, event, key):
    lines = deployment.log_lines()
    return [line for line in lines if line["event"] == event and line["external_id"] == key]


def actions(deployment, key):
    return [(line["action"], line["reason"]) for line in logged(deployment, "talent event", key)]


def test_a_tenant_comes_out_as_a_company_event(deployment):
    key = b.new_id()
    event = b.tenant(7, id=key, Name="Южный берег")
    deployment.send_raw(
        deployment.topics.tenants_topic, key, json.dumps(event), {"traceparent": TRACEPARENT}
    )

    [record] = published(deployment, deployment.topics.pin_companies_topic, key, 1)
    body = record.body
    assert record.headers == {
        "MessageId": body["EventId"],
        "EventType": "CompanyUpsertedKafkaEvent",
        "PublishedBefore": ANY,
        "traceparent": TRACEPARENT,
    }
    assert body["EventId"] != event["EventId"]
    assert body["OccurredAt"] != event["OccurredAt"]
    assert (body["ContractVersion"], body["CorrelationId"]) == (1, "req-42")
    assert body["Payload"] == {
        "CompanyId": key,
        "Name": "Южный берег",
        "Slug": "iuzhnyi-bereg",
        "Type": "Developer",
        "Status": "Active",
        "LogoFileId": None,
        "Version": 1,
    }


def test_a_user_comes_out_on_the_users_and_access_topics(deployment):
    key = b.new_id()
    deployment.send(b.manager(key), b.user_blocked(2, key), b.user_deleted(3, key))

    users = published(deployment, deployment.topics.pin_users_topic, key, 4)
    access = published(deployment, deployment.topics.pin_access_topic, key, 2)
    assert [(each.body["EventType"], each.body["Payload"]["Version"]) for each in users] == [
        ("UserUpsertedKafkaEvent", 1),
        ("UserBlockedKafkaEvent", 2),
        ("UserUpsertedKafkaEvent", 3),
        ("UserUpsertedKafkaEvent", 4),
    ]
    role = {"Role": "developer-manager", "ScopeType": "Organization", "ScopeId": b.COMPANY}
    assert [each.body["Payload"] for each in access] == [
        {"UserId": key, "Roles": [role], "Version": 1},
        {"UserId": key, "Roles": [], "Version": 4},
    ]


def test_everyday_events_are_one_task_each_keyed_by_their_aggregate(deployment):
    keys = [b.new_id() for _ in range(3)]
    deployment.send(*map(b.manager, keys))

    for key in keys:
        [task] = wait_for(lambda key=key: flower_tasks(deployment, key))
        assert (task["name"], task["args"]) == ("sync", f"('User', ['{key}'])")


def test_flower_shows_the_retries_of_a_waiting_user_who_then_becomes_a_dead_letter(deployment, pin):
    key, company = b.new_id(), b.new_id()
    deployment.send(b.manager(key, TenantId=company))

    wait_for(lambda: pin.state(key).get("status") == "DeadLettered")
    [task] = wait_for(lambda: [t for t in flower_tasks(deployment, key) if t["state"] == "SUCCESS"])
    assert task["retries"] == 3
    assert "IDENTITY_SYNC_COMPANY_NOT_FOUND" in task["exception"]
    assert [action for action, _ in actions(deployment, key)] == ["waiting"] * 3 + ["dead_lettered"]

    [letter] = [each for each in pin.letters() if str(each["aggregate_id"]) == key]
    [announced] = wait_for(lambda: flower_tasks(deployment, f"([{letter['id']}],)"))
    assert announced["name"] == "dlq"
    wait_for(lambda: logged(deployment, "dead letter", key))

    deployment.send(b.tenant(id=company))
    wait_for(lambda: pin.state(key)["status"] == "Synced")
    assert str(pin.user(key)["company_id"]) == company


def test_flower_finds_each_of_many_waiting_users_by_id(deployment, pin):
    keys, company = [b.new_id() for _ in range(130)], b.new_id()
    deployment.send(*(b.manager(key, TenantId=company) for key in keys))

    def retried():
        found = flower(deployment, "/api/tasks?search=name:sync").json().values()
        return " ".join(task["args"] for task in found if task["retries"])

    wait_for(lambda: (text := retried()) and all(key in text for key in keys))
    assert flower(deployment, f"/api/tasks?search={keys[-1]}").json()
    deployment.send(b.tenant(id=company))
    wait_for(lambda: all(pin.state(key).get("status") == "Synced" for key in keys))


def test_each_event_has_one_log_line_and_a_duplicate_is_not_stale(deployment):
    key, stale_before = b.new_id(), metric(deployment, "talent_sync_stale_events_total")
    first = b.manager(key, 5)
    deployment.send(first, first, b.manager(key, 4), b.manager(key, 6))

    wait_for(lambda: len(actions(deployment, key)) == 4)
    assert sorted(actions(deployment, key), key=str) == [
        ("created", None),
        ("skipped", "duplicate"),
        ("skipped", "stale"),
        ("updated", None),
    ]
    [line] = [
        each
        for each in deployment.log_lines()
        if each.get("action") == "created" and each["external_id"] == key
    ]
    assert (line["event_id"], line["version"]) == (first["EventId"], 5)
    assert line["correlation_id"] == "req-42"
    assert metric(deployment, "talent_sync_stale_events_total") == stale_before + 1


def test_the_companies_lag_is_the_age_of_their_newest_event(deployment, pin):
    key = b.new_id()
    occurred_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() - 1000))
    deployment.send(b.tenant(id=key, at=occurred_at))
    wait_for(lambda: pin.company(key))

    newest = deployment.db.value(
        "SELECT extract(epoch FROM now() - max(last_event_at)) "
        "FROM identity.talent_sync_states WHERE aggregate_type = 'Tenant'"
    )
    lag = metric(deployment, "talent_sync_lag_seconds", aggregate_type="Tenant")
    assert lag == pytest.approx(float(newest), abs=60)


def test_an_unreadable_record_stops_neither_its_partition_nor_its_neighbours(deployment, pin):
    key, topic = b.new_id(), deployment.topics.users_topic
    deployment.send_raw(topic, key, b"\xff\xfe not json", {"origin": "test"})
    deployment.send(b.manager(key))

    wait_for(lambda: pin.user(key))
    [letter] = [each for each in pin.letters() if str(each["aggregate_id"]) == key]
    assert letter["error"] == "IDENTITY_SYNC_INVALID_EVENT: the record is not UTF-8 (byte 0)"
    assert letter["position"].startswith(f"{topic}/")
    assert b"\xff\xfe not json" in bytes(letter["record"])
    assert b"origin" in bytes(letter["record"])


def test_no_name_phone_or_email_reaches_logs_redis_flower_metrics_or_last_error(deployment, pin):
    conflicted, unreadable, failing = keys = [b.new_id() for _ in range(3)]
    secrets = ["Тайнова", "Secretova", "9995550101", "9995550202", "hidden.person"]
    person = {"FullName": b.full_name("Тайнова", "Secretova"), "Email": "hidden.person@example.com"}
    conflicts_before = metric(deployment, "talent_sync_conflicts_total")
    letters_before = metric(deployment, "talent_sync_dlq_total")
    pin.add_investor("+79995550101", b.new_id())
    # PostgreSQL's own message for this quotes the whole row.
    deployment.db.run(f"ALTER TABLE identity.users ADD CONSTRAINT trap CHECK (id <> '{failing}')")

    with deployment.redis.monitor() as monitor:
        deployment.send(b.manager(conflicted, PhoneNumber="8 999 555-01-01", **person))
        broken = json.dumps(b.manager(unreadable, PhoneNumber="+79995550202", **person))[:-3]
        deployment.send_raw(deployment.topics.users_topic, unreadable, broken)
        deployment.send(b.manager(failing, PhoneNumber="+79995550202", **person))
        wait_for(lambda: all(map(pin.state, keys)))
        states = [pin.state(key) for key in keys]
        wait_for(
            lambda: any(task["state"] == "SUCCESS" for task in flower_tasks(deployment, failing))
        )
        deployment.redis.echo("the end")
        commands = []
        while "the end" not in (command := monitor.next_command()["command"]):
            commands.append(command)

    bodies = [
        base64.b64decode(body).decode()
        for body in re.findall(r'"body": "([A-Za-z0-9+/=]+)"', " ".join(commands))
    ]
    assert any(failing in body for body in bodies)
    seen = " ".join(
        [
            deployment.logs(),
            *commands,
            *bodies,
            flower(deployment, "/api/tasks").text,
            deployment.metrics(),
            *[state["last_error"] for state in states],
        ]
    )
    escaped = [json.dumps(secret)[1:-1] for secret in secrets]
    assert [secret for secret in secrets + escaped if secret in seen] == []
    assert [state["last_error"].partition(":")[0] for state in states] == [
        "IDENTITY_SYNC_PHONE_CONFLICT",
        "IDENTITY_SYNC_INVALID_EVENT",
        "IDENTITY_SYNC_INTERNAL",
    ]
    assert metric(deployment, "talent_sync_conflicts_total") == conflicts_before + 1
    assert metric(deployment, "talent_sync_dlq_total") == letters_before + 3


def test_flower_asks_for_its_password(deployment):
    assert httpx.get(deployment.process("flower").url + "/api/tasks", timeout=60).status_code == 401


def test_every_role_passes_its_liveness_check_and_shows_a_heartbeat(deployment):
    heartbeat = "talent_sync_heartbeat_timestamp_seconds"
    for role in ("bridge", "worker", "beat"):
        assert deployment.cli("alive", role).returncode == 0
        wait_for(lambda role=role: metric(deployment, heartbeat, role=role))
    for role in ("api", "flower"):
        port = deployment.process(role).url.rpartition(":")[2]
        assert deployment.cli("alive", role, "--port", port).returncode == 0
    assert metric(deployment, heartbeat, role="news") == 0
    assert httpx.get(deployment.process("api").url + "/healthz", timeout=60).status_code == 200


def test_a_burst_shares_tasks(deployment, pin):
    keys = [b.new_id() for _ in range(600)]
    deployment.send(*map(b.manager, keys))

    wait_for(lambda: pin.count_users("id::text = ANY(:keys)", keys=keys) == 600)
    # An id has four dashes, so such a task has more than five users.
    wait_for(lambda: any(task["args"].count("-") > 20 for task in flower_tasks(deployment, "User")))

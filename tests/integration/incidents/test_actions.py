"""An open incident shows everywhere, and only a person with a reason closes it."""

import pytest

from admin import prometheus
from db import incidents
from db.engine import transaction
from db.incidents import Evidence
from tests.integration.common import make_roles_look_alive
from tests.support import builders as b


@pytest.fixture
def gap(database, pin):
    for _ in range(2):
        with transaction() as connection:
            incidents.open_(connection, [Evidence("GAP", "Records were removed.", "bridge users")])
    [only] = pin.incidents()
    return only["id"]


def test_an_incident_makes_the_sync_unhealthy_until_it_is_closed(cli, gap, trail):
    make_roles_look_alive()
    status = cli("status", "--json").json
    assert (status["healthy"], status["incidents"]) == (False, 1)
    assert "1 open GAP incident. See `talent-sync incidents list`" in cli("status").out
    assert b'talent_sync_open_incidents{kind="GAP"} 1' in prometheus.render()
    assert "Records were removed." in cli("incidents", "list").out
    assert cli("incidents", "close", gap, "--dry-run").out.startswith("Would close 1 incident.")

    closed = cli("incidents", "close", gap, "--reason", "verified")

    assert closed.out.startswith("Closed 1 incident.")
    assert "Already done: 1." in cli("incidents", "close", gap, "--reason", "again").out
    assert cli("status").out.startswith("All is well.")
    assert b'talent_sync_open_incidents{kind="GAP"} 0' in prometheus.render()
    assert [(each["action"], each["reason"], each["details"]["incidents"]) for each in trail()] == [
        ("close", "verified", [gap])
    ]


def test_a_mistake_is_one_line_and_closes_nothing(cli, pin, gap):
    for code, *arguments in (
        (2, "close", gap),
        (2, "close", "--reason", "which?"),
        (2, "close", gap, "--kind", "GAP", "--reason", "both"),
        (2, "close", "--kind", "NOPE", "--reason", "no such kind"),
        (2, "close", "--kind", "", "--reason", "an empty variable"),
        (1, "close", gap, 2**70, "--reason", "no such id"),
        (1, "accept", gap, "--reason", "not a contradiction"),
        (1, "accept", "--kind", "GAP", "--reason", "not a contradiction"),
    ):
        ran = cli("incidents", *arguments)
        assert (ran.code, ran.out, ran.err.count("\n")) == (code, "", 1), arguments
    assert pin.incident_kinds() == ["GAP"]


def test_the_api_lists_accepts_and_closes(api, sync, pin, gap):
    sync.one_by_one(b.tenant(), b.user(9), b.user_blocked(2))
    page = api.get("/incidents", params={"limit": 1}).json()
    [second] = api.get("/incidents", params={"cursor": page["next_cursor"]}).json()["items"]
    assert (page["items"][0]["external_id"], second["external_id"]) == (None, b.USER)

    assert api.post("/incidents/close", json={"kind": "GAP"}).status_code == 422
    assert api.post("/incidents/accept", json={"ids": [gap], "reason": "no"}).status_code == 409
    accepted = api.post("/incidents/accept", json={"ids": [second["id"]], "reason": "so"})
    assert accepted.json()["count"] == 1
    assert api.post("/incidents/close", json={"kind": "GAP", "reason": "done"}).json()["count"] == 1

    sync.work()
    assert (pin.user()["status"], pin.incidents()) == ("Blocked", [])


def test_a_time_in_the_future_does_not_hide_the_lag(cli, sync):
    sync.one_by_one(
        b.tenant(),
        b.user(at="2020-01-01T00:00:00Z"),
        b.user(id=b.OTHER_USER, PhoneNumber=None, at="9999-01-01T00:00:00Z"),
    )
    lags = [cli("status", "--json").json["user_lag_seconds"] for _ in range(2)]
    assert 3_600 < lags[0] < lags[1]

    sync.together(b.user(2, at="9999-01-01T00:00:00Z"))
    lags = [cli("status", "--json").json["user_lag_seconds"] for _ in range(2)]
    assert 0 < lags[0] < lags[1]

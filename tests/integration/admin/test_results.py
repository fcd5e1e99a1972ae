"""An action does what was confirmed, and tells what really came of it."""

import json

import pytest
from sqlalchemy import text

from admin.actions import planning, refusals
from tests.integration.common import Terminal
from tests.support import builders as b
from tests.support import stored
from tests.support.credentials import OPERATOR

WHY = {"reason": "checked"}


def odd_tenants(count, status="Odd"):
    return [b.tenant(id=b.new_id(), Status=status) for _ in range(count)]


def test_a_replay_tells_the_applied_the_failed_and_the_waiting_apart(api, cli, sync, setting):
    sync.together(*odd_tenants(3), *odd_tenants(2, status=1), b.user())
    sync.retry(13)
    setting("ENUM_NUMBERS", {"Status": {"1": "Active"}})

    entry = api.post("/dead-letters/replay", json={"all": True} | WHY).json()["audit_id"]
    assert api.get(f"/audit/{entry}").json()["result"]["queued"] == 6
    sync.work()

    result = api.get(f"/audit/{entry}").json()["result"]
    expected = {"applied": 2, "failed_again": 3, "waiting": 1, "queued": 0}
    assert {name: result[name] for name in expected} == expected
    assert "Still waiting: 1" in cli("audit", entry).out
    assert [each["external_id"] for each in cli("waiting", "--json").json] == [b.USER]
    assert "1 event waiting for a retry" in cli("status").out


def test_a_request_in_several_parts_has_one_result(api, sync):
    sync.together(*odd_tenants(1_001))
    entry = api.post("/dead-letters/replay", json={"all": True} | WHY).json()["audit_id"]

    found = api.get(f"/audit/{entry}").json()

    assert (found["summary"], len(found["parts"])) == ("Replayed 1,001 dead letters", 2)
    assert found["result"]["queued"] == 1_001


def test_wait_gives_up_when_no_worker_runs(cli, conflict):
    ran = cli("dlq", "replay", conflict, "--wait", "--patience", "0.1")
    assert (ran.code, "Queued for a worker: 1" in ran.out) == (1, True)


def test_only_the_letters_that_a_dry_run_counted_are_discarded(api, sync, pin):
    sync.together(b.user(), *odd_tenants(5))  # The user is older, and is not a dead letter yet.
    plan = api.post("/dead-letters/discard", json={"all": True, "dry_run": True} | WHY).json()
    sync.together(*odd_tenants(20))
    sync.retry(13)

    given = {"all": True, "confirmation": plan["confirmation"]} | WHY
    assert api.post("/dead-letters/discard", json=given).json()["count"] == plan["count"] == 5
    assert len(pin.letters()) == 21
    again = api.post("/dead-letters/discard", json=given).json()
    assert (again["count"], again["already_resolved"]) == (0, 5)
    made_up = api.post("/dead-letters/discard", json=given | {"confirmation": "yes"})
    assert made_up.status_code == 422


def test_a_terminal_acts_on_what_it_asked_about(cli, sync, pin, database):
    class Slow(Terminal):
        def readline(self, *_):
            sync.together(*odd_tenants(2))
            stored.open_gap_incident(database, subject=b.new_id())
            return "y\n"

    sync.together(*odd_tenants(1))
    assert "Discarded 1 dead" in cli("dlq", "discard", "--all", "--reason", "x", stdin=Slow()).out
    closed = cli("incidents", "close", "--kind", "GAP", "--reason", "x", stdin=Slow())
    assert "Closed 1 incident" in closed.out
    assert (len(pin.letters()), len(pin.incidents())) == (4, 1)


def test_a_form_that_is_sent_again_after_its_letter_failed_again_replays_once(
    console, sync, conflict, trail
):
    form = {"id": conflict, "request": b.new_id()}
    first = console.do("replay", **form)
    sync.work()
    second = console.do("replay", **form)

    assert (second.url, len(trail())) == (first.url, 1)
    assert "0 applied, 1 failed again, 0 still waiting" in second.text


@pytest.mark.parametrize("other", [b.user(5, id=b.OTHER_USER), b.tenant(5, id=b.USER)])
def test_a_correction_about_someone_else_is_refused(api, pin, conflict, trail, other):
    answer = api.post("/dead-letters/replay", json={"ids": [conflict], "body": other} | WHY)

    assert (answer.status_code, "Payload.Id" in answer.json()["detail"]) == (422, True)
    assert (pin.letter_codes(), trail()) == (["PHONE_CONFLICT"], [])


def test_a_correction_that_fails_again_says_so(console, sync, pin):
    pin.add_investor()
    sync.one_by_one(b.tenant(), b.user(PhoneNumber=b.OTHER_PHONE), b.user(2, Status="Odd"))

    page = console.do("replay", id=pin.letters()[0]["id"], body=json.dumps(b.user(2)))
    sync.work()
    assert "0 applied, 1 failed again" in console.get(page.url).text


def test_a_closed_letter_says_who_closed_it_when_and_why(api, cli, console, sync, pin):
    sync.together(b.tenant(Status="Odd"), *odd_tenants(1))
    superseded, discarded = (each["id"] for each in pin.letters())
    api.post("/dead-letters/discard", json={"ids": [discarded], "reason": "test data"})
    sync.together(b.tenant(2))

    page = console.get(f"/dead-letters/{discarded}").text
    assert f"UTC, at the request of {OPERATOR}" in page
    assert "test data" in page
    assert "test data" in cli("dlq", "show", discarded).out
    assert "by the sync itself" in console.get(f"/dead-letters/{superseded}").text
    assert api.get(f"/dead-letters/{superseded}").json()["reason"] == "superseded"


def test_the_trail_is_filtered_and_each_entry_lists_every_id(
    api, cli, console, sync, pin, conflict
):
    sync.together(*odd_tenants(300))
    last = pin.letters()[-1]
    api.post("/dead-letters/discard", json={"code": "UNKNOWN_ENUM"} | WHY)
    cli("conflicts", "take-number", conflict, "--reason", "checked")

    def actions(**filters):
        return [each["action"] for each in api.get("/audit", params=filters).json()["items"]]

    assert actions(actor=OPERATOR) == ["discard"]
    assert actions(about=last["id"]) == actions(about=last["aggregate_id"]) == ["discard"]
    assert actions(action="take-number") == actions(about=b.INVESTOR) == ["take-number"]
    assert actions(actor=OPERATOR, about=conflict) == []
    [entry] = cli("audit", "--action", "discard", "--json").json
    assert console.get(f"/audit/{entry['id']}").text.count('href="/dead-letters/') == 300


def test_a_letter_that_names_nobody_cannot_be_made_a_strangers(api, sync, pin):
    sync.one_by_one(b.tenant(), b.user(), b.user(id="oops"), json.dumps(b.user(2)).encode()[:-1])
    nameless, cut_short = (each["id"] for each in pin.letters())

    def correct(letter, body):
        given = {"ids": [letter], "body": body} | WHY
        return api.post("/dead-letters/replay", json=given).status_code

    assert correct(nameless, b.user(9)) == 422
    assert correct(nameless, b.user(id=b.OTHER_USER)) == correct(cut_short, b.user(2)) == 200
    assert len(api.get("/audit", params={"about": b.OTHER_USER}).json()["items"]) == 1


def test_a_request_that_stops_halfway_says_so(console, sync, database, monkeypatch):
    monkeypatch.setattr(planning, "BATCH_SIZE", 1)
    monkeypatch.setattr(refusals, "LOCK_TRIES", 1)
    sync.one_by_one(b.tenant(id=b.COMPANY[:-1] + "0", Status="Odd"), b.tenant(Status="Odd"))
    with database.engine.begin() as other:
        other.execute(text(stored.LOCK_AGGREGATE), {"id": b.COMPANY})
        page = console.do("discard", all="true", reason="noise").text

    assert "Discarded 1 dead letter" in page
    assert "It stopped before the end" in page


def test_an_old_replay_is_neither_green_nor_credited_with_what_came_later(console, sync, pin):
    sync.together(b.user(), b.user(id=b.OTHER_USER, Status="Odd"))
    sync.retry(13)
    woken, odd = (each["id"] for each in pin.letters())
    address = console.do("replay", id=odd).url
    console.do("replay", id=woken)
    sync.retry(14)
    console.do("replay", id=odd, body=json.dumps(b.user(id=b.OTHER_USER, PhoneNumber=None)))
    sync.together(b.tenant())

    assert "1 not applied" in console.get(address).text
    assert "verdict good" not in console.get(address).text
    assert "by the sync itself" in console.get(f"/dead-letters/{woken}").text

"""The journal says who or what changed whom, and when, long after the history has lost the events."""

import csv
import io
from datetime import datetime

import pytest

from tasks.periodic import prune
from tests.integration.common import is_masked
from tests.support import builders as b
from tests.support import stored
from tests.support.credentials import OPERATOR, bearer

EVER = ("--since", "2020-01-01")
WHY = {"reason": "checked"}


@pytest.fixture
def journal(cli):
    return lambda *filters: cli("changes", *EVER, *filters, "--json").json


def told(lines):
    return [(each["actor"], each["source"], *each["effects"]) for each in lines]


def test_each_change_has_its_event_its_times_and_its_effects_until_journal_days(
    journal, sync, database
):
    events = (
        b.user(),
        b.user(2, PhoneNumber=b.OTHER_PHONE),
        b.user(3, PhoneNumber=b.OTHER_PHONE, Email=None),
    )
    sync.one_by_one(
        b.tenant(), *events, events[0], b.user(4, PhoneNumber=b.OTHER_PHONE, Email=None)
    )
    fresh = journal("--about", b.USER)
    stored.age(database, "finished entries", by="60 days")
    prune()

    old = journal("--about", b.USER)

    assert [(each["event_id"], each["effects"], each["fields"]) for each in old] == [
        (events[0]["EventId"], ["created", "roles_granted"], []),
        (events[1]["EventId"], ["phone_changed"], ["phone_number"]),
        (events[2]["EventId"], [], ["email"]),
    ]
    assert [each["occurred_at"] for each in old] == [each["occurred_at"] for each in fresh]
    occurred_at = datetime.fromisoformat(old[0]["occurred_at"])
    assert occurred_at.isoformat().startswith("2026-12-01T06:30:00.12345")
    assert len(journal()) == 4
    assert len(journal("--effect", "phone_changed")) == 1
    assert is_masked(str(old))
    stored.age(database, "finished entries", by="341 days")
    prune()
    assert journal() == []


def test_what_a_set_aside_event_takes_away_has_its_own_time(journal, api, sync, pin, database):
    pin.add_investor(b.OTHER_PHONE)
    sync.one_by_one(b.tenant(), b.user(), b.user(2, Status="Blocked", PhoneNumber=b.OTHER_PHONE))
    [blocked] = journal("--effect", "blocked")
    pin.update_user(b.INVESTOR, phone_number=None)
    api.post("/dead-letters/replay", json={"all": True} | WHY)
    sync.work()

    assert told(journal("--about", b.USER)[1:]) == [
        ("system", "kafka", "blocked", "phone_lost"),
        (OPERATOR, "replay", "phone_changed"),
    ]
    assert journal("--effect", "blocked") == [blocked]
    stored.age(database, "other changes", by="401 days")
    prune()
    assert journal("--effect", "blocked") == []


def test_operators_changes_are_there_under_their_name(journal, api, sync, pin, conflict, setting):
    api.post(f"/conflicts/{conflict}/take-number", json=WHY)
    sync.work()
    sync.one_by_one(b.user_deleted(2), b.user(3))
    api.post("/roles/restore", json={"since": "2020-01-01"} | WHY)
    setting("MASS_CHANGE_LIMIT", 1)
    for key in (b.OTHER_USER, b.USER):
        sync.together(b.user(4, key, PhoneNumber=None))
        pin.sign_in(key)
        sync.together(b.user_deleted(5, key))
    api.post("/dead-letters/discard", json={"code": "HELD"} | WHY)
    api.post("/users/erase", json={"user_ids": [b.OTHER_USER]} | WHY)
    sync.together(b.user_blocked(1, at="2026-12-02T00:00:00Z"))
    api.post("/incidents/accept", json={"kind": "CONTRADICTION"} | WHY)
    sync.work()

    assert [each[1:] for each in told(journal()) if each[0] == OPERATOR] == [
        ("take-number", "phone_lost"),
        ("take-number", "created", "roles_granted"),
        ("restore-roles", "roles_granted"),
        ("discard", "unblocked"),
        ("erase", "erased"),
        ("accept", "blocked"),
    ]
    assert len(journal("--about", b.OTHER_USER)) == 3  # They outlive the erasure.


def test_an_import_is_credited_to_its_operator(journal, cli, sync, export, trail):
    cli("import", export(b.tenant()["Payload"]))
    sync.work()
    assert told(journal()) == [(trail()[0]["actor"], "import", "created")]


def test_the_api_pages_through_one_transaction_and_filters_by_time(journal, api, sync):
    sync.together(b.tenant(), *[b.user(id=b.new_id(), PhoneNumber=None) for _ in range(4)])
    sync.together(b.tenant_blocked(2))
    found, cursor = [], ""
    while cursor is not None:
        params = {"since": "2020-01-01", "limit": 2, "cursor": cursor}
        page = api.get("/changes", params=params).json()
        found, cursor = found + page["items"], page["next_cursor"]

    assert (found, len(found)) == (journal(), 6)
    newest = api.get(f"/changes?since={found[-1]['applied_at']}&until=&effect=").json()
    assert newest["items"] == found[-1:]
    assert journal("--until", found[0]["applied_at"]) == found[:1]


@pytest.mark.parametrize(
    "wrong", [{"since": "yesterday"}, {"effect": "held"}, {"about": "17"}, {"until": "2019-01-01"}]
)
def test_a_wrong_filter_is_named_in_every_face(cli, api, console, wrong):
    given = {"since": "2020-01-01"} | wrong
    ran = cli("changes", *[f"--{name}={value}" for name, value in given.items()])
    page = console.get("/changes", params=given)
    assert (ran.code, next(iter(wrong)) in ran.err) == (2, True)
    assert api.get("/changes", params=given).status_code == page.status_code == 422
    assert 'name="about"' in page.text


def test_csv_is_utf_8_and_no_cell_is_a_formula(cli, api, console, sync):
    sync.one_by_one(b.tenant(), b.user(), b.user_deleted(2))
    name = '=HYPERLINK("x"),Ольга;@SUM(1)'
    api.post("/users/erase", json={"user_ids": [b.USER]} | WHY, headers=bearer(sub=name))

    text = cli("changes", *EVER, "--csv").out

    assert text == console.get("/changes.csv").content.decode()
    *_, last = csv.DictReader(io.StringIO(text.removeprefix("\ufeff")))
    assert text.startswith("\ufeffaggregate_type,external_id,applied_at")
    assert (last["actor"], last["effects"]) == ("'=HYPERLINK(\"x\"),Ольга;'@SUM(1)", "erased")


def test_the_trail_and_the_timeline_have_a_reveal_of_the_users_dead_letter(api, console, conflict):
    api.post(f"/dead-letters/{conflict}/reveal", json={"reason": "case 4021"})

    filters = {"about": b.USER, "actor": OPERATOR[2:9].upper()}
    [entry] = api.get("/audit", params=filters).json()["items"]

    assert entry["action"] == "reveal"
    assert "case 4021" in console.get(f"/aggregates/User/{b.USER}").text


def test_a_cursor_in_other_digits_is_a_wrong_call(api):
    assert api.get("/changes", params={"cursor": "١-1-1"}).status_code == 422


def test_csv_is_utf_8_whatever_the_terminals_encoding(cli, monkeypatch):
    monkeypatch.setattr("sys.stdout", out := io.TextIOWrapper(io.BytesIO(), "cp1251"))
    cli("changes", *EVER, "--csv")
    out.flush()
    assert out.buffer.getvalue().startswith("\ufeffaggregate_type,".encode())

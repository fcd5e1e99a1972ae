"""The API's answers, its paging, and what it does with bad input."""

import json

import pytest

from db.engine import engine
from tests.support import builders as b
from tests.support.credentials import OPERATOR
from tests.support.inline import record

WHY = {"reason": "checked"}
JSON = {"Content-Type": "application/json"}


def walk(api, path, **params):
    items, cursor = [], {}
    while True:
        page = api.get(path, params={"limit": 2} | params | cursor).json()
        assert 0 < len(page["items"]) <= 2
        items += page["items"]
        if page["next_cursor"] is None:
            return items
        cursor = {"cursor": page["next_cursor"]}


def test_status_and_dead_letters_are_what_the_cli_prints(api, cli, conflict):
    assert api.get("/dead-letters").json()["items"] == cli("dlq", "list", "--json").json
    counts = dict.fromkeys(("pending", "waiting", "awaiting_snapshot"), 0)
    counts |= dict.fromkeys(("dead_letters", "conflicts", "outbox"), 1)
    for status in (api.get("/status").json(), cli("status", "--json").json):
        assert counts.items() <= status.items()
        assert all(type(status[key]) is int for key in counts)


def test_each_list_pages_to_its_end(api, sync):
    flawed, unseen = (sorted(b.new_id() for _ in range(count)) for count in (5, 4))
    sync.together(b.tenant(), *[b.tenant(id=key, Type="Bank") for key in flawed])
    sync.together(*[b.user_blocked(2, id=key) for key in unseen])
    letters = walk(api, "/dead-letters", code="UNKNOWN_ENUM")
    assert sorted(each["external_id"] for each in letters) == flawed
    states = walk(api, "/sync-states", status="DeadLettered")
    assert sorted(each["external_id"] for each in states) == flawed
    assert [each["id"] for each in walk(api, "/aggregates/awaiting-snapshot")] == unseen
    assert [each["count"] for each in api.get("/dead-letters/causes").json()["items"]] == [5]
    for each in letters:
        api.post("/dead-letters/discard", json={"ids": [str(each["id"])]} | WHY)
    discarded = [each["details"]["dead_letters"] for each in walk(api, "/audit")]
    assert discarded == [[each["id"]] for each in reversed(letters)]


@pytest.mark.parametrize("path", ["/sync-states?status=&cursor=", "/dead-letters?code=&cursor="])
def test_an_empty_filter_or_cursor_is_the_same_as_none(api, conflict, path):
    everything = api.get(path.partition("?")[0]).json()
    assert everything["items"]
    assert api.get(path).json() == everything


@pytest.mark.parametrize("wrong", [b.USER, True, 1.5, "", "9" * 31])
def test_an_id_that_is_no_number_is_named_once_by_its_place(api, wrong):
    answer = api.post("/dead-letters/replay", json={"ids": [1, wrong]} | WHY)
    assert [each["field"] for each in answer.json()["errors"]] == ["ids.1"]


@pytest.mark.parametrize(("action", "exists"), [("replay", True), ("discard", False)])
def test_resolve_takes_only_that_aggregates_letters(
    api, sync, pin, conflict, trail, action, exists
):
    sync.together(b.tenant(2, Type="Agency"))
    pin.update_user(b.INVESTOR, phone_number=None)
    state = f"/sync-states/User/{b.USER}"
    assert api.get(state).json()["status"] == "Conflict"
    assert api.post(f"{state}/resolve", json={"action": action} | WHY).json()["count"] == 1
    sync.work()
    assert (api.get(state).json()["status"], bool(pin.user())) == ("Synced", exists)
    assert pin.letter_codes() == ["TYPE_CHANGED"]
    assert [(each["actor"], each["action"]) for each in trail()] == [(OPERATOR, action)]


def test_a_corrected_body_is_replayed(api, sync, pin, conflict):
    given = {"ids": [conflict], "body": b.user(PhoneNumber=b.OTHER_PHONE)} | WHY
    assert api.post("/dead-letters/replay", json=given | {"dry_run": True}).json()["count"] == 1
    assert pin.letters()
    api.post("/dead-letters/replay", json=given)
    sync.work()
    assert pin.user()["phone_number"] == b.OTHER_PHONE


def test_a_reveal_gives_the_exact_bytes_and_is_recorded(api, sync, pin, trail):
    sync.together(record(b"\xff\0{", key="k", headers=(("h", b"v"),)))
    original = api.post(f"/dead-letters/{pin.letters()[0]['id']}/reveal", json=WHY).json()
    assert (original["value_base64"], original["headers"]) == ("/wB7", [["h", "v"]])
    assert [each["action"] for each in trail()] == ["reveal"]


def test_an_unknown_id_is_404_and_changes_nothing(api, pin, conflict):
    nobody = b.new_id()
    for answer in (
        api.get(f"/sync-states/User/{nobody}"),
        api.get(f"/sync-states/Tenant/{b.USER}"),
        api.post(f"/sync-states/User/{nobody}/resolve", json={"action": "replay"} | WHY),
        api.get(f"/aggregates/User/{nobody}"),
        api.post(f"/aggregates/User/{nobody}/reveal", json=WHY),
        api.post("/dead-letters/replay", json={"ids": [conflict, 999]} | WHY),
        api.post("/dead-letters/discard", json={"ids": [2**70]} | WHY),
        api.post(f"/dead-letters/{2**70}/reveal", json=WHY),
        api.post("/conflicts/999/take-number", json=WHY),
        api.get("/nothing"),
    ):
        assert answer.status_code == 404, answer.url
        assert answer.headers["Content-Type"] == "application/problem+json"
    assert pin.letter_codes() == ["PHONE_CONFLICT"]


def test_a_bad_body_is_422_with_its_field_named(api, pin, conflict, trail):
    replay, one = "/dead-letters/replay", {"ids": [conflict]}
    for path, body, field in (
        (replay, one, "reason"),
        (replay, one | {"reason": " "}, "reason"),
        (replay, one | {"reason": "a\0"}, "reason"),
        (replay, one | {"reason": "\ud800"}, "reason"),
        (replay, one | {"reason": "a" * 1_001}, "reason"),
        (replay, WHY, "ids"),
        (replay, {"ids": []} | WHY, "ids"),
        (replay, one | {"code": "INTERNAL"} | WHY, "ids"),
        (replay, {"ids": [True]} | WHY, "ids"),
        (replay, {"code": ""} | WHY, "code"),
        (replay, {"code": "\0\ud800"} | WHY, "code"),
        (replay, one | {"dryrun": True} | WHY, "dryrun"),
        (replay, one | {"\ud800": 1} | WHY, ""),
        (replay, {"all": True, "body": b.user()} | WHY, "body"),
        (replay, one | {"body": b.user(Email="\ud800")} | WHY, "Email"),
        (replay, [], "body"),
        (replay, b"{", "body"),
        (replay, b"\xff", "body"),
        (replay, b"[" * 100_000, "body"),
        (f"/sync-states/User/{b.USER}/resolve", {"action": "merge"} | WHY, "action"),
        (f"/conflicts/{conflict}/take-number", {}, "reason"),
        ("/aggregates/search", {"query": "a\0@example.com"}, "query"),
        ("/aggregates/search", {"query": "\ud800@example.com"}, "query"),
        ("/news/signatures", {"posts": [{"author_user_id": "x"}]}, "posts.0.author_user_id"),
        ("/news/signatures", {"posts": [{"author_user_id": b.USER}] * 1_001}, "posts"),
    ):
        content = body if isinstance(body, bytes) else json.dumps(body)
        answer = api.post(path, content=content, headers=JSON)
        assert (answer.status_code, field in answer.json()["detail"]) == (422, True), body
    for query in ("code=%00", "cursor=x", f"cursor={2**63}", "limit=0", "limit=1001"):
        errors = api.get(f"/dead-letters?{query}").json()["errors"]
        assert errors[0]["field"] == query.partition("=")[0]
    assert api.get("/sync-states?status=%00").status_code == 422
    assert (pin.letter_codes(), trail()) == (["PHONE_CONFLICT"], [])


def test_a_body_is_bounded_even_without_a_length(api, stranger):
    for client, path, kind in (
        (api, "/news/signatures", "application/json"),
        (stranger, "/sign-in", "application/x-www-form-urlencoded"),
    ):
        chunks = iter([b" " * 600_000] * 2)
        assert client.post(path, content=chunks, headers={"Content-Type": kind}).status_code == 413


def test_an_outage_is_503_without_internals(api, console, postgres, setting):
    setting("DATABASE_URL", postgres.url("absent"))
    engine().dispose()
    answer, page = api.get("/status"), console.get("/")
    assert (answer.status_code, answer.json()["detail"]) == (503, "PostgreSQL is unavailable")
    assert (page.status_code, "absent" in page.text) == (503, False)


def test_signatures_come_in_the_order_asked(api, database):
    database.run(
        "INSERT INTO news.company_replicas (id, name, type, status, source_version, updated_at, synced_at)"
        " VALUES (:id, 'Sample', 'Developer', 'Suspended', 1, now(), now())",
        id=b.COMPANY,
    )
    posts = [
        {"author_user_id": b.USER, "author_company_id": b.COMPANY},
        {"author_user_id": b.INVESTOR, "author_company_id": None},
    ]
    signed = api.post("/news/signatures", json={"posts": posts * 500}).json()["posts"]
    assert [each["public"] for each in signed] == [False, True] * 500
    assert (signed[0]["company"]["name"], signed[1]["company"]) == ("Sample", None)
    assert signed[1]["author"]["blocked"] is False

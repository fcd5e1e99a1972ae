"""The console's pages and forms."""

import json
import re
from html import unescape

import pytest

from db import samples
from db.engine import engine
from tasks.periodic import sample
from tests.support import builders as b
from tests.support import stored
from tests.support.credentials import bearer


def test_every_list_has_words_for_being_empty(console):
    for path, words in (
        ("/", "No samples yet"),
        ("/dead-letters", "No dead letters"),
        ("/conflicts", "No conflicts"),
        ("/awaiting", "Nothing is awaiting"),
        ("/audit", "Nothing yet"),
        ("/audit?who=nobody", "No such entry"),
        ("/waiting", "No event is waiting"),
        ("/held", "Nothing is held"),
        ("/incidents", "No open incidents"),
        ("/search?q=stale", "Search again"),
        ("/do/replay?all=true", "Nothing to replay"),
    ):
        page = console.get(path)
        assert words in page.text
        assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert "No match" in console.submit("/search", query=b.PHONE).text


def test_markup_from_outside_shows_as_text(console, sync, pin):
    markup = "</textarea><script>"
    sync.together(b.tenant(Name=markup), markup.encode())
    for page in (
        console.submit("/search", query=b.COMPANY),
        console.submit(f"/dead-letters/{pin.letters()[0]['id']}", reason=markup),
        console.get("/audit"),
    ):
        assert "&lt;script&gt;" in page.text
        assert "<script>" not in page.text


def test_a_cause_is_previewed_and_then_resolved_whole(console, sync, pin, conflict):
    sync.together(*[b"not json"] * 51)
    first = console.get("/dead-letters?code=INVALID_EVENT").text
    query = re.search(r'href="(\?[^"]+)">Next page', first)[1].replace("&amp;", "&")
    assert console.get(f"/dead-letters{query}").text.count("is not JSON") == 1
    assert "Discard 51 dead letters?" in console.get("/do/discard?code=INVALID_EVENT").text
    assert console.do("discard", code="INVALID_EVENT").status_code == 422
    done = console.do("discard", code="INVALID_EVENT", reason="noise")
    assert "Discarded 51 dead letters" in done.text
    assert pin.letter_codes() == ["PHONE_CONFLICT"]
    assert "Replayed 1 dead letter" in console.do("replay", all="true").text
    assert "Replayed" not in console.get("/dead-letters").text


def test_a_body_is_corrected_in_a_form(console, sync, pin, conflict):
    wrong = json.dumps(b.user(Version="x"))
    refused = console.do("replay", id=conflict, body=wrong, reason="my words")
    assert (refused.status_code, "Version is not a whole number" in refused.text) == (422, True)
    assert b.PHONE in refused.text  # The edit is not lost,
    assert 'value="my words"' in refused.text  # nor is the reason.
    console.do("replay", id=conflict, body=json.dumps(b.user(PhoneNumber=None)))
    sync.work()
    assert pin.state()["status"] == "Synced"


def test_samples_give_the_last_hours_throughput_and_lag(console, sync, database):
    sample()
    stored.age(database, "samples", by="2 hours")
    sample()
    sync.together(b.tenant(), b.user(), b.user(id=b.OTHER_USER, TenantId=b.OTHER_COMPANY))
    database.run("UPDATE identity.outbox SET occurred_at = now() - interval '7 minutes'")
    sample()
    with engine().connect() as connection:
        assert len(samples.last_hour(connection)) == 60
    assert len(stored.samples(database)) == 2
    page = console.get("/").text
    assert "peak 2 events" in page
    assert "peak 7 min" in page


@pytest.mark.parametrize("source", ["kafka", "import", "replay"])
def test_a_samples_lag_is_the_age_of_the_oldest_event_that_awaits_a_worker(
    console, cli, sync, database, source
):
    if source == "replay":
        sync.together(b.user(Status="Odd"))
        cli("dlq", "replay", "--all")
        database.run("UPDATE sync.set_aside SET replayed_at = now() - interval '9 minutes'")
    else:
        sync.store(b.user(), source=source)
        stored.age(database, "open entries", by="9 minutes")
    sync.store(b.tenant())
    sample()
    assert [each["lag_seconds"] // 60 for each in stored.samples(database)] in ([9], [10])


def test_flower_is_linked_where_its_address_is_known(console, setting):
    assert "Flower" not in console.get("/").text
    setting("FLOWER_URL", "https://flower.example.com")
    assert 'href="https://flower.example.com"' in console.get("/").text


def test_an_unknown_address_gets_a_page_except_in_the_api(stranger):
    for path, kind in (("/nothing", "text/html"), ("/api/v1/nothing", "application/problem+json")):
        answer = stranger.get(path)
        assert (answer.status_code, answer.headers["Content-Type"].startswith(kind)) == (404, True)


def test_a_revealed_page_is_only_for_whoever_asked_and_only_for_a_while(
    console, stranger, database, conflict, trail
):
    for path in (f"/aggregates/User/{b.USER}", f"/dead-letters/{conflict}"):
        address = console.submit(path, reason="a call").url
        assert b.PHONE in console.get(address).text
        assert b.PHONE not in stranger.get(address, headers=bearer(sub="another")).text
        another_users = console.get(f"/aggregates/User/{b.INVESTOR}", params=address.params)
        assert b.PHONE not in another_users.text
        stored.age(database, "audit", by="16 minutes")
        assert b.PHONE not in console.get(address).text
    assert len(trail()) == 2


def test_a_list_has_a_count_and_a_way_back_and_an_emptied_page_shows_what_is_left(console, sync):
    def follow(page, name):
        return "/waiting" + unescape(re.search(rf'href="([^"]+)">{name} page', page)[1])

    sync.together(
        *[b.user(id=b.new_id(), TenantId=b.OTHER_COMPANY, PhoneNumber=None) for _ in range(50)]
    )
    sync.together(b.user())
    first = console.get("/waiting").text
    second = console.get(address := follow(first, "Next")).text
    assert ("51 in all" in second, b.USER in second, "Previous" in first) == (True, True, False)
    assert "Next page" in console.get(follow(second, "Previous")).text

    sync.together(b.tenant())
    assert "50 in all" in console.get(address).text


@pytest.mark.parametrize(
    "address",
    [
        "/do/erase?ids=oops",
        f"/do/erase?ids={b.USER}",
        "/do/restore-roles?since=2020-01-01T00:00&ids=oops",
        "/audit?about=oops",
    ],
)
def test_a_wrong_id_gives_the_form_back(console, address):
    page = console.get(address).text
    assert ('role="alert"' in page, "<form" in page.partition("<main>")[2]) == (True, True)
    assert address.rpartition("=")[2] in page


def test_a_body_is_shown_formatted_with_its_letters_and_numbers_as_they_are(console, sync, pin):
    sync.together(rb'{"a":{"Name":"\u041e\u002b\u0022\\u041e\u202e","n":1.10}}')
    page = unescape(console.submit(f"/dead-letters/{pin.letters()[0]['id']}", reason="x").text)
    assert '{\n  "a": {\n    "Name": "О+\\u0022\\\\u041e\\u202e",\n    "n": 1.10' in page

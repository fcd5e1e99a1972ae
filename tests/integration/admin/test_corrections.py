"""A dead letter's corrected body is previewed, and refused if it would be lost."""

import json

import pytest

from tests.support import builders as b


@pytest.fixture
def letter(sync, pin):
    """Return the id of a dead letter of Version 6, after Version 5 has applied."""
    sync.one_by_one(b.tenant(), b.user(5) | {"EventId": "used"}, b.user(6, Status="Odd"))
    return pin.letters()[0]["id"]


@pytest.mark.parametrize(
    ("body", "says"),
    [
        (b.user(4), "It has Version 4, and PIN has had Version 5"),
        (b.user(5), "would be skipped as stale"),
        (b.user(6) | {"EventId": "used"}, "has had its EventId"),
        (b.phoneless(6, PhoneNumbr=b.PHONE), "unknown PhoneNumbr and no PhoneNumber"),
        (b.phoneless(6, Mobile=b.PHONE), "unknown Mobile and no PhoneNumber"),
    ],
)
def test_a_correction_that_would_be_lost_is_refused_and_keeps_its_letter_and_text(
    api, console, pin, letter, trail, body, says
):
    answer = api.post("/dead-letters/replay", json={"ids": [letter], "body": body, "reason": "x"})
    page = console.do("replay", id=letter, body=json.dumps(body)).text

    assert (answer.status_code, says in answer.json()["detail"]) == (422, True)
    assert (says in page, body["EventId"] in page) == (True, True)
    assert ([each["id"] for each in pin.letters()], trail()) == ([letter], [])


def test_a_correction_shows_how_it_reads_and_what_it_does(api, letter):
    body = b.user(6, PhoneNumber="8 916 765-43-21", CreatedAt="today")
    given = {"ids": [letter], "body": body, "reason": "x", "dry_run": True}

    plan = api.post("/dead-letters/replay", json=given).json()

    [person] = plan["people"]
    assert (person["external_id"], person["effects"]) == (b.USER, ["phone_changed"])
    expected = {"phone_number": "+7********21", "ignored": "CreatedAt"}
    assert plan["reading"].items() >= expected.items()

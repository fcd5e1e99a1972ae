"""Taking a number from PIN's own user."""

import pytest

from tests.support import builders as b


def take(api, letter):
    return api.post(f"/conflicts/{letter}/take-number", json={"reason": "care checked"})


def test_a_conflict_shows_both_accounts_and_its_ticket(api, database, conflict):
    [found] = api.get("/conflicts").json()["items"]
    assert (found["claimant"]["id"], found["holder"]["id"]) == (b.USER, b.INVESTOR)
    assert found["ticket_id"] == str(database.value("SELECT id FROM identity.care_tickets"))


def test_the_holder_loses_only_the_number_and_the_sessions(api, sync, pin, conflict, trail):
    pin.sign_in(b.INVESTOR)
    before = pin.user(b.INVESTOR)
    assert take(api, conflict).status_code == 200
    assert take(api, conflict).status_code == 404
    sync.work()
    assert pin.user(b.INVESTOR) == before | {"phone_number": None, "version": 1}
    assert pin.sessions(b.INVESTOR) == ["Revoked"]
    [published] = [each["payload"] for each in pin.outbox(b.INVESTOR)]
    assert (published["PhoneNumber"], published["Version"]) == (None, 1)
    assert (pin.user()["phone_number"], pin.state()["status"]) == (b.PHONE, "Synced")
    [entry] = trail()
    assert (entry["action"], entry["details"]["holder_user_id"]) == ("take-number", b.INVESTOR)


def test_a_holder_who_has_moved_on_keeps_the_new_number(api, pin, conflict, trail):
    pin.update_user(b.INVESTOR, phone_number=b.OTHER_PHONE)
    assert take(api, conflict).status_code == 409
    assert (pin.user(b.INVESTOR)["phone_number"], trail()) == (b.OTHER_PHONE, [])


def test_a_number_is_never_taken_from_talents_user(api, sync, pin):
    sync.one_by_one(b.tenant(), b.user(), b.user(id=b.OTHER_USER))
    sync.retry(13)
    answer = take(api, pin.letters()[0]["id"])
    assert (answer.status_code, pin.user()["phone_number"]) == (409, b.PHONE)


def test_another_cause_gives_no_right_to_the_number(api, sync, pin):
    pin.add_investor()
    sync.one_by_one(b.tenant(), b.user(Status="Odd"))
    answer = take(api, pin.letters()[0]["id"])
    assert (answer.status_code, pin.user(b.INVESTOR)["phone_number"]) == (409, b.PHONE)


@pytest.mark.parametrize(
    ("later", "says"),
    [
        (b.user_blocked(2), "Talent has blocked the user"),
        (b.tenant_blocked(2), "company of the user who wants it is Suspended"),
        (b.tenant_deleted(2), "company of the user who wants it is Archived"),
    ],
)
def test_no_number_is_taken_for_an_account_that_could_not_use_it(
    api, sync, pin, conflict, later, says
):
    sync.together(later)

    [listed] = api.get("/conflicts").json()["items"]
    answer = take(api, conflict)

    assert says in listed["obstacle"]
    assert listed["claimant"]["status"] == ("Blocked" if "blocked" in says else "Active")
    assert (answer.status_code, pin.user(b.INVESTOR)["phone_number"]) == (409, b.PHONE)


def test_no_number_is_taken_for_a_user_whom_pin_has_blocked_or_who_has_a_queued_event(
    api, sync, pin
):
    pin.add_investor()
    sync.one_by_one(b.tenant(), b.user(PhoneNumber=b.OTHER_PHONE), b.user(2))
    [letter] = pin.letters()
    pin.update_user(status="Blocked")
    assert "PIN itself" in take(api, letter["id"]).json()["detail"]

    pin.update_user(status="Active")
    sync.store(b.tenant(2))
    assert "has yet to try" in take(api, letter["id"]).json()["detail"]
    sync.work()
    sync.store(b.user_deleted(3))
    assert "has yet to try" in take(api, letter["id"]).json()["detail"]
    sync.work()
    assert take(api, letter["id"]).status_code == 404
    assert pin.user(b.INVESTOR)["phone_number"] == b.PHONE


def test_the_number_is_taken_only_from_the_holder_who_was_shown(
    api, cli, console, sync, pin, conflict
):
    pin.update_user(b.INVESTOR, phone_number=b.OTHER_PHONE)
    pin.add_investor(id=(newcomer := b.new_id()))
    cli("dlq", "replay", conflict)
    sync.work()

    given = {"reason": "checked", "holder_user_id": b.INVESTOR}
    assert api.post(f"/conflicts/{conflict}/take-number", json=given).status_code == 409
    ran = cli("conflicts", "take-number", conflict, "--holder", b.INVESTOR, "--reason", "x")
    assert ran.code == 1
    form = {"id": conflict, "reason": "checked"}
    page = console.do("take-number", holder=b.INVESTOR, checked="on", **form)
    assert "nother user holds" in page.text
    assert "must be ticked" in console.do("take-number", holder=newcomer, **form).text
    assert pin.user(newcomer)["phone_number"] == b.PHONE


def test_a_conflict_of_two_talent_users_is_listed_while_it_waits_with_its_own_advice(
    api, cli, sync
):
    sync.one_by_one(b.tenant(), b.user(), b.user(id=b.OTHER_USER))
    [listed] = api.get("/conflicts").json()["items"]
    assert (listed["waiting"], listed["claimant"]["id"]) == (True, b.OTHER_USER)

    sync.retry(13)
    out = cli("inspect", b.OTHER_USER).out + cli("dlq", "causes").out
    assert "have the number corrected there" in out
    assert "PIN's own" not in out


def test_discarding_a_conflict_warns_of_what_it_leaves(cli, console, sync, pin):
    pin.add_investor()
    sync.one_by_one(b.tenant(), b.user(PhoneNumber=b.OTHER_PHONE), b.user(2))
    letter = pin.letters()[0]["id"]

    assert "cannot sign in until" in console.get(f"/do/discard?id={letter}").text
    assert "cannot sign in until" in cli("dlq", "discard", letter, "--reason", "x").out
    assert "but the last event was discarded" in console.get(f"/aggregates/User/{b.USER}").text

"""Taking a number from PIN's own user."""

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

"""What on-call and care staff do, in Chromium."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import builders as b
from tests.support import stored
from tests.support.browsing import (
    click,
    confirm,
    id_of,
    make_conflict,
    make_letters,
    new_user,
    says,
    search,
)
from tests.support.credentials import token
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_a_replay_shows_what_failed_again_and_what_is_still_waiting(deployment, pin, page):
    deployment.send(new_user(TenantId=b.OTHER_COMPANY))
    make_letters(deployment, pin, new_user(Status="Odd"), new_user(Status="Odd"))
    wait_for(lambda: stored.give_up_waiting(deployment.db))

    click(page, "Dead letters")
    click(page, "Replay all…")
    confirm(page, "Replay")

    says(page, "0 applied, 2 failed again, 1 still waiting")
    click(page, "Still waiting")
    says(page, f"company {b.OTHER_COMPANY} is not in PIN")
    click(page, "Overview")
    says(page, "1 event waiting for a retry")


def test_a_discard_takes_only_those_that_were_confirmed_and_once(deployment, pin, page):
    letter = make_letters(deployment, pin, *(new_user(Status="Odd") for _ in range(5)))
    click(page, "Dead letters")
    click(page, "Discard…")
    says(page, "Discard 5 dead letters?")
    make_letters(deployment, pin, *(new_user(Status="Odd") for _ in range(20)))

    confirm(page, "Discard", "test data", double=True)

    expect(page.get_by_role("heading", level=1)).to_have_text("Discarded 5 dead letters")
    assert len(pin.letters()) == 20
    click(page, str(letter))
    says(page, "Discard by sample-operator")
    says(page, "test data")


def test_a_number_is_taken_only_after_a_confirmation_and_once(deployment, pin, page):
    user, holder, _ = make_conflict(deployment, pin)
    click(page, "Conflicts")
    click(page, "Take the number…")
    page.get_by_label("What care found").fill("case 4021")
    page.get_by_label("What care found").press("Enter")
    expect(page.get_by_role("checkbox")).to_be_focused()
    assert pin.user(holder)["phone_number"]

    confirm(page, "Take 1 phone number", "case 4021", double=True)

    says(page, "1 applied, 0 failed again")
    assert pin.user(id_of(user))["phone_number"] == user["Payload"]["PhoneNumber"]
    page.locator("#after tr", has_text=holder).get_by_role("link").click()
    says(page, "Care took this user's phone number")
    click(page, "What operators did")
    expect(page.get_by_role("row")).to_have_count(2)
    assert page.evaluate("document.cookie") == ""


def test_the_overview_refreshes_while_someone_types(deployment, pin, page):
    as_of = page.get_by_text("as of").inner_text()
    page.get_by_label("Search").fill("half a que")

    make_letters(deployment, pin, new_user(Status="Odd"))

    says(page, "1 dead letter to replay")
    assert page.get_by_text("as of").inner_text() != as_of
    expect(page.get_by_label("Search")).to_be_focused()
    expect(page.get_by_label("Search")).to_have_value("half a que")
    page.context.set_offline(True)
    expect(page.get_by_text("may be out of date")).to_be_visible()


def test_a_queued_users_page_follows_it_and_keeps_the_focus(deployment, pin, page):
    worker, user = deployment.process("worker"), new_user()
    worker.freeze()
    try:
        deployment.send(user)
        wait_for(lambda: pin.history(id_of(user)))
        page.goto(f"/aggregates/User/{id_of(user)}")
        says(page, "queued for a worker")
        page.get_by_text("What it said").focus()
        page.keyboard.press("Enter")
    finally:
        worker.thaw()

    says(page, "Applied: created")
    expect(page.get_by_text("What it said")).to_be_focused()
    expect(page.get_by_text("Correlation id")).to_be_visible()


def test_back_leads_to_results_and_to_a_revealed_page_with_no_person_in_the_address(
    deployment, pin, page
):
    user, holder, _ = make_conflict(deployment, pin)
    phone, addresses = user["Payload"]["PhoneNumber"], []
    page.on("request", lambda sent: addresses.append(sent.url))

    search(page, phone)
    expect(page.get_by_role("row").nth(1)).to_contain_text("ООО «Северный квартал»")
    click(page, "П*** П***")
    confirm(page, "Reveal")
    says(page, "Примеров")
    click(page, "Overview")
    page.go_back()
    says(page, "Примеров")
    page.go_back()
    page.go_back()

    says(page, "Matched by")
    expect(page.get_by_label("Search")).to_have_value(phone)
    assert not [each for each in addresses if phone[2:] in each]
    audited = [each["details"].get("id") for each in stored.audit(deployment.db)]
    assert audited.count(str(holder)) == 1


def test_care_finds_a_company_by_its_inn_and_reads_its_own_words(deployment, pin, page):
    deployment.send(user := new_user())
    wait_for(lambda: pin.user(id_of(user)))

    search(page, "0274000001")

    expect(page.get_by_role("heading", level=1)).to_contain_text("Company · ООО «Северный квартал»")
    says(page, id_of(user))
    expect(page.get_by_text("INN", exact=True).last).to_be_visible()
    expect(page.locator("main")).not_to_contain_text(re.compile(r"\bTenant\b|\bInn\b"))
    expect(page.get_by_label("Search")).to_have_value("0274000001")


def test_signing_in_leads_to_the_page_asked_for_and_the_printed_link_to_the_overview(
    deployment, tab
):
    tab.goto("/audit?action=erase")
    tab.get_by_label("Token").fill(token(deployment.jwt_secret))
    click(tab, "Sign in", "button")
    expect(tab).to_have_url("/audit?action=erase")

    click(tab, "Sign out", "button")
    says(tab, "You are signed out")
    tab.goto(f"/sign-in#token={token(deployment.jwt_secret)}")
    says(tab, "as of")


def test_no_page_needs_sideways_scrolling_on_a_phone(deployment, pin, page):
    long = "Ж" * 200
    company, odd = b.tenant(id=b.new_id(), Name=long), new_user(Version=9)
    deployment.send(company, new_user(TenantId=b.OTHER_COMPANY))
    deployment.send(b.user_blocked(2, b.new_id()), odd, b.user_blocked(2, id_of(odd)))
    user, _, letter = make_conflict(deployment, pin)
    [incident] = wait_for(pin.incidents)
    page.goto(f"/dead-letters/{letter}")
    confirm(page, "Reveal", long)
    says(page, "Correct the body")
    revealed, entry = page.url, stored.audit(deployment.db)[-1]["id"]
    search(page, user["Payload"]["PhoneNumber"])
    says(page, "Matched by")
    pages = [
        *(page.url, revealed, "/", "/dead-letters", "/waiting", "/held", "/awaiting", "/conflicts"),
        *(f"/do/take-number?id={letter}", "/changes", f"/do/discard?id={letter}"),
        *("/audit", f"/audit/{entry}"),
        *("/incidents", f"/incidents/{incident['id']}", f"/do/close?id={incident['id']}"),
        *(f"/aggregates/{key}" for key in (id_of(user), id_of(company), b.COMPANY)),
        *("/do/restore-roles?since=2020-01-01T00:00", "/do/erase", "/nothing"),
    ]
    too_wide = """[...document.querySelectorAll("html, section, table")]
        .some((each) => each.scrollWidth > Math.min(each.clientWidth, innerWidth) + 1)"""

    for width in (320, 920):
        page.set_viewport_size({"width": width, "height": 640})
        for address in pages:
            assert page.goto(address).status == (404 if address == "/nothing" else 200), address
            assert not page.evaluate(too_wide), (address, width)

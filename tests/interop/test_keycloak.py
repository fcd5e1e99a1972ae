"""Three operators in Chromium sign in at a real Keycloak, to a console behind nginx under a path."""

import re
import time

import jwt
import pytest
from playwright.sync_api import expect

from admin.tokens import CLOCK_SKEW_SECONDS, NONCE_PREFIX
from devstack.machine import HOST, free_port
from devstack.roles import Role, variables
from tests.support import builders as b
from tests.support import stored
from tests.support.browsing import chromium
from tests.support.keycloak import PASSWORD, Keycloak, Nginx
from tests.support.processes import running
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

TOKEN_SECONDS = 5
GROUPS = {"reader": "readers", "agent": "care", "administrator": "administrators"}
FORM = "main form[method=post]"


@pytest.fixture
def keycloak(tmp_path_factory):
    with running(Keycloak(tmp_path_factory.mktemp("keycloak"))) as server:
        yield server


@pytest.fixture
def api(keycloak, database, redis_server, tmp_path):
    """Run `api` behind nginx, with only the settings that the manual gives for Keycloak."""
    port = free_port()
    public_url = f"http://{HOST}:{port}/talent-sync"
    secret = keycloak.set_client(
        rootUrl=public_url, attributes={"access.token.lifespan": TOKEN_SECONDS}
    )
    settings = variables(
        database_url=database.url,
        redis_url=redis_server.url(0),
        public_url=public_url,
        oidc_issuer=keycloak.issuer,
        oidc_client_id="talent-sync",
        oidc_client_secret=secret,
    )
    role = Role("api", tmp_path / "api.log", settings)
    role.public_url = public_url
    with running(role), running(Nginx(tmp_path, port, role.url)):
        yield role


@pytest.fixture
def new_page(api, keycloak):
    """Return a function that opens a browser. Fail if one leaves the path, or breaks a page's policy."""
    ours, complaints = (f"{api.public_url}/", keycloak.url), []

    def open_page():
        page = browser.new_context(base_url=ours[0]).new_page()
        page.set_default_timeout(60_000)
        page.on("request", lambda sent: sent.url.startswith(ours) or complaints.append(sent.url))
        page.on("response", lambda got: got.status == 404 and complaints.append(got.url))
        page.on("console", lambda it: "Content Security" in it.text and complaints.append(it.text))
        return page

    with chromium() as browser:
        yield open_page
    assert complaints == []


def sign_in(page, name, address):
    page.goto(address)
    page.locator("#username").fill(name)
    page.locator("#password").fill(PASSWORD)
    page.locator("#kc-login").click()
    page.wait_for_url(address)
    expect(page.locator("header")).to_contain_text(name)
    return page


def act(page, address):
    """Open a page, and send its form with a reason and every box ticked."""
    page.goto(address)
    form = page.locator(FORM).last
    form.locator("[name=reason]").fill("case 4021")
    for box in form.get_by_role("checkbox").all():
        box.check()
    with page.expect_navigation() as navigation:
        form.get_by_role("button").last.click()
    assert navigation.value.ok


def test_each_level_signs_in_does_what_it_may_outlives_its_token_and_signs_out(
    keycloak, api, new_page, conflict, sync, pin, database
):
    leaver = b.new_id()
    sync.one_by_one(b.user(id=leaver, PhoneNumber=b.new_phone()), b.user_deleted(2, id=leaver))
    person = f"aggregates/User/{leaver}"
    taking = f"do/take-number?id={conflict}&holder={b.INVESTOR}"
    erasing = f"do/erase?ids={leaver}"
    phone = pin.user(leaver)["phone_number"]
    subjects = {name: keycloak.add_user(name, group) for name, group in GROUPS.items()}
    reader, agent, administrator = pages = [sign_in(new_page(), name, person) for name in GROUPS]
    first_tokens_end = time.time() + TOKEN_SECONDS + CLOCK_SKEW_SECONDS

    reader.get_by_role("searchbox").fill(phone)
    with reader.expect_navigation(url=re.compile(person)):
        reader.get_by_role("searchbox").press("Enter")
    expect(reader.locator("main")).not_to_contain_text("Образцова")
    expect(reader.locator(f"{FORM}, a[href*=erase]")).to_have_count(0)
    assert [reader.goto(each).status for each in (taking, erasing)] == [403, 403]

    act(agent, person)
    expect(agent.locator("main")).to_contain_text("Образцова")
    expect(agent.locator("a[href*=erase]")).to_have_count(0)
    act(agent, taking)
    assert agent.goto(erasing).status == 403

    wait_for(lambda: time.time() > first_tokens_end, 120)
    for page in pages:
        answer = page.goto("audit")
        assert (answer.status, answer.request.redirected_from) == (200, None)
    act(administrator, erasing)

    assert pin.user(b.INVESTOR)["phone_number"] is None
    assert pin.user(leaver)["last_name"] != "Образцова"
    audit = stored.audit(database)
    assert [(each["action"], each["actor"], each["subject"]) for each in audit] == [
        ("reveal", "agent", subjects["agent"]),
        ("take-number", "agent", subjects["agent"]),
        ("erase", "administrator", subjects["administrator"]),
    ]

    (group,) = keycloak.admin("GET", f"/users/{subjects['agent']}/groups").json()
    keycloak.admin("DELETE", f"/users/{subjects['agent']}/groups/{group['id']}")
    wait_for(lambda: agent.goto("audit").status == 403)

    for page, subject in zip(pages, subjects.values(), strict=True):
        with page.expect_request(re.compile("id_token_hint")) as leaving:
            page.get_by_role("button", name="Sign out").click()
        page.wait_for_url("sign-in")
        hint = re.search("id_token_hint=([^&]+)", leaving.value.url)[1]
        claims = jwt.decode(hint, options={"verify_signature": False})
        assert claims["nonce"].startswith(NONCE_PREFIX)
        assert keycloak.admin("GET", f"/users/{subject}/sessions").json() == []
        page.get_by_role("link", name="company account").click()
        expect(page.locator("#password")).to_be_visible(timeout=60_000)
    assert not any(secret in api.output() for secret in (phone[1:], "eyJ", "administrator"))

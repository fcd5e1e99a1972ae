"""A browser on a real deployment. The tests share it, and each starts with nothing set aside."""

import pytest
from playwright.sync_api import expect

from tests.support import builders as b
from tests.support import stored
from tests.support.browsing import chromium
from tests.support.credentials import token
from tests.support.pin import Pin
from tests.support.waiting import wait_for

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def deployment(deploy):
    settings = {"mass_change_limit": 1, "retry_attempts": 1, "retry_base_seconds": 300}
    with deploy(**settings) as deployment:
        deployment.start("bridge", "worker", "beat", "news", "api")
        deployment.send(b.tenant())
        wait_for(Pin(deployment.db).company)
        yield deployment


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def tab(browser, deployment, pin):
    """Open a tab that is not signed in. Fail on a script's error, or a request to another site."""
    wait_for(pin.quiet)
    stored.forget_all_that_is_set_aside(deployment.db)
    url, complaints = deployment.process("api").url, []
    with browser.new_context(base_url=url) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", lambda error: complaints.append(error))
        page.on(
            "console", lambda said: "Content Security" in said.text and complaints.append(said.text)
        )
        page.on("request", lambda sent: sent.url.startswith(url) or complaints.append(sent.url))
        yield page
    assert complaints == []


@pytest.fixture
def page(tab, deployment):
    tab.goto(f"/sign-in#token={token(deployment.jwt_secret)}")
    expect(tab.get_by_role("button", name="Sign out")).to_be_visible()
    return tab

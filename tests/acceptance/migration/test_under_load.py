"""The manual's steps for upgrading from release 0.2.0, while Talent sends and the feed asks."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from threading import Event

import httpx
import pytest

from devstack.process import stop_all
from runtime.liveness import ROLES
from tests.support import builders as b
from tests.support.credentials import bearer
from tests.support.pin import Pin
from tests.support.released import FORMAT_2
from tests.support.upgrades import manager
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@contextmanager
def repeating(step, seconds):
    """Run `step` in another thread, with that pause between runs, until the block ends."""
    stop = Event()

    def repeat():
        while not stop.wait(seconds):
            step()

    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(repeat)
        try:
            yield
        finally:
            stop.set()
    running.result()


class Traffic:
    """Hires managers, blocks earlier ones, and asks `api` for a signature."""

    def __init__(self, deployment, api):
        self.deployment, self.api = deployment, api
        self.client = httpx.Client(headers=bearer(deployment.jwt_secret), timeout=60)
        self.statuses, self.answers = {}, Counter()

    def send(self):
        blocked, hired = list(self.statuses)[-2:], [b.new_id() for _ in range(8)]
        self.deployment.send(*map(manager, hired), *(b.user_blocked(2, key) for key in blocked))
        self.statuses |= dict.fromkeys(hired, "Active") | dict.fromkeys(blocked, "Blocked")

    def ask(self):
        posts = {"posts": [{"author_user_id": b.USER}]}
        api = self.api.url
        ready = self.client.get(f"{api}/healthz")
        feed = self.client.post(f"{api}/api/v1/news/signatures", json=posts)
        self.answers[ready.status_code, feed.status_code, "Образец" in feed.text] += 1

    def wait_for_more(self):
        """Wait until users who have not been sent yet have reached news, and the feed was asked again."""
        users, asked = len(self.statuses) + 50, self.answers.total() + 1
        query = "SELECT count(*) FROM news.author_replicas"
        wait_for(lambda: self.deployment.db.value(query) > users and self.answers.total() > asked)


@pytest.mark.parametrize(
    "forgotten", [False, True], ids=["by the manual", "old roles stopped too late"]
)
def test_an_upgrade_loses_no_event_and_the_feed_answers_throughout(deploy, released, forgotten):
    with deploy(migrated=False) as deployment:
        db, pin = deployment.db, Pin(deployment.db)
        deployment.env |= released(FORMAT_2)
        deployment.cli("migrate").check_returncode()
        old_api, *old = deployment.start("api", *ROLES)
        del deployment.env["PYTHONPATH"]
        deployment.send(b.tenant())
        wait_for(pin.company)
        deployment.send(b.user())
        wait_for(lambda: db.rows("TABLE news.author_replicas"))
        traffic = Traffic(deployment, old_api)

        with repeating(traffic.send, 0.05), repeating(traffic.ask, 0.05):
            new, [api] = deployment.launch(*ROLES), deployment.start("api")
            for role in new:
                wait_for(lambda role=role: "is at revision 0002" in role.output())
            traffic.api = api
            traffic.wait_for_more()  # The old release is still at work.
            if not forgotten:
                stop_all([old_api, *old])
            deployment.cli("migrate").check_returncode()
            if forgotten:  # The old worker takes tasks and drops them until it is stopped.
                wait_for(lambda: '"outage"' in old[ROLES.index("worker")].output())
                stop_all([old_api, *old])
            traffic.wait_for_more()

        expected = traffic.statuses | {b.USER: "Active"}
        query = "SELECT json_object_agg(id, status) FROM news.author_replicas"
        wait_for(lambda: db.value(query) == expected and pin.quiet())
        assert set(traffic.answers) == {(200, 200, True)}
        events = 1 + len(expected) + Counter(expected.values())["Blocked"]
        assert pin.counter("talent_sync_events_total") == events
        assert pin.letters() == pin.incidents() == []
        assert all(role.running for role in new)

"""A database that has gone back in time is noticed, and readers follow it again with no operator."""

import pytest

from devstack.process import start_all, stop_all
from tests.support import broker
from tests.support import builders as b
from tests.support.backups import back_up, restore
from tests.support.database import create_database, drop_database
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

PUBLISH = """
    WITH raised AS (UPDATE identity.users SET version = version + 1 WHERE id = :id RETURNING *)
    INSERT INTO identity.outbox (event_type, key, payload)
    SELECT 'UserUpsertedKafkaEvent', id, json_build_object(
        'UserId', id, 'Type', type, 'Status', status, 'Version', version,
        'Name', json_build_object('FirstName', first_name, 'LastName', last_name)
    ) FROM raised
"""


@pytest.mark.parametrize("news_runs", [True, False])
def test_a_block_after_a_restore_reaches_the_feed_though_only_pin_published_since_the_backup(
    deployment, pin, news_runs
):
    roles = deployment.start("bridge", "worker", "beat", *["news"] * news_runs)
    pin.add_investor(b.OTHER_PHONE)
    deployment.send(b.tenant(), b.user())
    wait_for(lambda: pin.user() and pin.quiet())
    backup = back_up(deployment)
    for key in (b.USER, b.INVESTOR) * 5:
        deployment.db.run(PUBLISH, id=key)
    wait_for(pin.quiet)
    stop_all(roles)
    restore(deployment, backup)
    deployment.send(b.user_blocked(2))

    start_all(roles)
    if not news_runs:
        deployment.start("news")

    wait_for(lambda: pin.author().get("status") == "Blocked")
    assert pin.incident_kinds() == ["RESTORED"]
    wait_for(lambda: pin.user(b.INVESTOR)["version"] > 5)
    pin.update_user(b.INVESTOR, status="Blocked")
    deployment.db.run(PUBLISH, id=b.INVESTOR)
    wait_for(lambda: pin.author(b.INVESTOR).get("status") == "Blocked")


def read_by_another_deployment(deployment):
    """Let a bridge with a database of its own read all that there is, in this deployment's group."""
    url, group = create_database(deployment.postgres), deployment.topics.bridge_group
    [stranger] = deployment.start("bridge", database_url=url)
    total = sum(deployment.ends(*deployment.topics.incoming).values())
    wait_for(lambda: sum(each.offset for each in broker.group_offsets(deployment, group)) == total)
    stranger.stop()
    drop_database(deployment.postgres, url)


def test_an_empty_database_under_offsets_that_a_bridge_committed_is_a_restore(deployment, pin):
    deployment.send(b.tenant())
    read_by_another_deployment(deployment)

    deployment.start("bridge", "bridge", "worker")

    wait_for(pin.company)
    assert pin.incident_kinds() == ["RESTORED"]


@pytest.mark.parametrize("mover", ["an operator", "another deployment"])
def test_offsets_that_someone_else_moved_forward_skip_no_block_and_are_no_restore(
    deployment, pin, mover
):
    bridge, _ = deployment.start("bridge", "worker")
    bridge.stop()
    deployment.send(b.tenant(), b.user(), b.user_blocked(2))
    if mover == "an operator":
        ends = deployment.ends(*deployment.topics.incoming)
        broker.move_offsets(deployment, deployment.topics.bridge_group, ends)
    else:
        read_by_another_deployment(deployment)

    bridge.start()

    wait_for(lambda: pin.user().get("status") == "Blocked")
    assert pin.incidents() == []


def test_a_new_news_database_opens_nothing(deployment, pin):
    deployment.start("bridge", "worker")
    deployment.send(b.tenant(), b.user())
    wait_for(lambda: pin.user() and pin.quiet())
    ends = deployment.ends(deployment.topics.pin_companies_topic, deployment.topics.pin_users_topic)
    broker.move_offsets(deployment, deployment.topics.news_group, ends)

    deployment.start("news", "news")

    wait_for(lambda: pin.author().get("status") == "Active")
    assert pin.incidents() == []

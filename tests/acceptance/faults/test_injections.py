"""Each fault once, under load, with two of every role running."""

import pytest

from tests.support import injections, stored
from tests.support.setups import SETUPS
from tests.support.waiting import wait_for

# Each role dies at its worst moment. The other faults mostly wait for a server to come back.
QUICK_FAULTS = [
    injections.kill_the_bridges_before_they_commit,
    injections.kill_the_workers_in_the_middle_of_a_task,
    injections.kill_the_relay_between_sending_and_marking,
    injections.kill_news_between_its_two_commits,
]
FAULTS = [
    pytest.param(each, marks=() if each in QUICK_FAULTS else pytest.mark.slow)
    for each in injections.FAULTS + SETUPS
]


@pytest.mark.parametrize("inject", FAULTS, ids=lambda inject: inject.__name__)
def test_nothing_is_lost_doubled_or_reordered_when_we(pairs, inject):
    before = stored.count_finished(pairs.db, state="applied")
    with pairs.load(600, seconds=6):
        wait_for(lambda: stored.count_finished(pairs.db, state="applied") > before)
        inject(pairs)
    pairs.verify()


@pytest.mark.slow
def test_nothing_is_lost_when_postgres_is_away_for_longer_than_the_poll_interval(pairs):
    """Frozen, not dead: the consumers hang in a statement until Kafka turns them out."""
    deployment, admin = pairs.deployment, pairs.deployment.kafka.admin()

    def members(group):
        return admin.describe_consumer_groups([group])[group].result().members

    with pairs.load(600, seconds=10):
        deployment.postgres.freeze()
        wait_for(
            lambda: not members(pairs.topics.bridge_group) and not members(pairs.topics.news_group)
        )
        deployment.postgres.kill()
        deployment.postgres.start()
    pairs.verify()

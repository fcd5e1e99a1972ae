"""Each fault once, under load, with two of every role running."""

import pytest

from tests.support import stored
from tests.support.injections import FAULTS
from tests.support.setups import SETUPS
from tests.support.waiting import wait_for

SLOW_FAULTS = [pytest.param(each, marks=pytest.mark.slow) for each in SETUPS]


@pytest.mark.parametrize("inject", FAULTS + SLOW_FAULTS, ids=lambda inject: inject.__name__)
def test_nothing_is_lost_doubled_or_reordered_when_we(pairs, inject):
    before = stored.count_finished(pairs.db, state="applied")
    with pairs.load(600, seconds=6):
        wait_for(lambda: stored.count_finished(pairs.db, state="applied") > before)
        inject(pairs)
    pairs.verify()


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

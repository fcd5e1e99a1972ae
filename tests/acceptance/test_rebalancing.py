"""The protocols in which a rebalance moves only some partitions."""

import pytest

from tests.support.rig import Rig
from tests.support.waiting import wait_for

PROTOCOLS = [
    {"partition.assignment.strategy": "cooperative-sticky"},
    {"group.protocol": "consumer"},
]


@pytest.mark.parametrize("options", PROTOCOLS, ids=lambda options: next(iter(options.values())))
def test_nothing_is_lost_doubled_or_reordered_when_consumers_come_and_go(deploy, options):
    with deploy(kafka_options=options) as deployment:
        first = deployment.start("bridge", "news", "worker", "beat")[:2]
        rig, admin = Rig(deployment, seed=5), deployment.kafka.admin()

        def shares(group):
            members = admin.describe_consumer_groups([group])[group].result().members
            return [len(each.assignment.topic_partitions) for each in members]

        with rig.load(4_000, seconds=20):
            deployment.start("bridge", "news")
            for group in (rig.topics.bridge_group, rig.topics.news_group):
                wait_for(lambda group=group: sorted(shares(group)) in ([3, 3], [2, 4]))
            rig.see_events_flow()
            for process in first:
                assert process.stop() == 0
                deployment.processes.remove(process)
        rig.verify()

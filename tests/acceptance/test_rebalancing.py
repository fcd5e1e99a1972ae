"""The protocols in which a rebalance moves only some partitions."""

import pytest

from tests.support.rig import Rig
from tests.support.waiting import wait_for

PROTOCOLS = [
    {"partition.assignment.strategy": "cooperative-sticky"},
    {"group.protocol": "consumer"},
]


@pytest.mark.parametrize("options", PROTOCOLS, ids=lambda options: next(iter(options.values())))
def test_consumers_come_and_go_under_load(deploy, options):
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


def test_an_option_that_only_a_consumer_refuses_fails_the_settings_check(deployment):
    options = {"group.protocol": "consumer", "session.timeout.ms": 10_000}
    refused = deployment.cli("bridge", kafka_options=options)
    assert (refused.returncode, "session.timeout.ms" in refused.stderr) == (2, True)
    assert "session.timeout.ms" in deployment.cli("doctor", kafka_options=options).stdout


@pytest.mark.parametrize("mechanism", ["GSSAPI", "AWS_MSK_IAM"])
def test_a_kind_of_sign_in_that_is_not_supported_is_refused_at_the_start(deployment, mechanism):
    options = {"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism}
    refused = deployment.cli("bridge", kafka_options=options)
    assert (refused.returncode, mechanism in refused.stderr) == (2, True)

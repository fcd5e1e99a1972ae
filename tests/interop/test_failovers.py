"""Each failover once, under load, on replicated servers."""

import json
from contextlib import suppress

import pytest
from confluent_kafka import KafkaException
from confluent_kafka.admin import NewTopic

from devstack.records import Record, Sender
from tests.support import builders as b
from tests.support.deployment import Deployment
from tests.support.failovers import FAILOVERS, replicated_servers, wait_for_the_standby
from tests.support.pin import Pin
from tests.support.rig import BRIEF, PATIENCE_SECONDS, ROLES, Rig
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def servers(tmp_path_factory):
    with replicated_servers(tmp_path_factory.mktemp("replicated")) as servers:
        yield servers


@pytest.fixture
def deployment(tmp_path, servers):
    # With SECRETS_DIR, connections to Redis get their password another way.
    with Deployment(tmp_path, *servers, kafka_options=BRIEF, secrets_dir=tmp_path) as deployment:
        yield deployment


@pytest.mark.parametrize("inject", FAILOVERS, ids=lambda inject: inject.__name__)
def test_nothing_is_lost_doubled_or_reordered_when_we(deployment, inject):
    deployment.start(*ROLES)
    rig = Rig(deployment, seed=3)
    with rig.load(600, seconds=8):
        rig.see_events_flow()
        inject(rig)
    rig.verify()


def test_a_failover_that_loses_only_what_the_relay_sent_is_an_incident_too(deployment):
    """No bridge runs, so only the relay can notice the loss."""
    pin, pair = Pin(deployment.db), deployment.postgres
    deployment.start("worker", "beat", worker_concurrency=1)
    pin.add_investor()
    pin.set_user_status(b.INVESTOR, "Invited")
    wait_for(pin.quiet)  # The relay has run, and so the standby gets the mark of its messages.
    wait_for_the_standby(pair)
    pair.standby.stop()
    pin.set_user_status(b.INVESTOR, "Blocked")
    wait_for(pin.quiet)

    pair.primary.kill()
    pair.promote()
    pair.rejoin()

    assert wait_for(pin.incident_kinds) == ["RESTORED"]


def test_records_that_refill_a_log_after_an_unclean_election_are_read_and_are_a_gap(
    tmp_path, servers
):
    """One deployment's bridge runs through the election, and another's is stopped meanwhile."""
    cluster, topic, keys = servers[2], b.new_id(), [b.new_id() for _ in range(5)]
    config = {"unclean.leader.election.enable": "true", "min.insync.replicas": "1"}
    admin = cluster.admin()
    on_two_nodes = NewTopic(topic, 1, replica_assignment=[[1, 2]], config=config)
    admin.create_topics([on_two_nodes])[topic].result()

    def partition():
        with suppress(KafkaException, KeyError):
            return cluster.admin().list_topics(topic, timeout=5).topics[topic].partitions[0]

    def send(events):
        Sender(cluster.bootstrap_servers).send(
            Record(topic, None, json.dumps(each).encode(), {}) for each in events
        )

    def all_have(count, condition):
        return all(Pin(each.db).count_users(condition) == count for each in (running, stopped))

    with (
        Deployment(tmp_path / "running", *servers, users_topic=topic) as running,
        Deployment(tmp_path / "stopped", *servers, users_topic=topic) as stopped,
    ):
        for each in (running, stopped):
            each.start("bridge", "worker", "beat", worker_concurrency=1)
            each.send(b.tenant())
        send(b.user(id=key, PhoneNumber=None) for key in keys)
        wait_for(lambda: all_have(5, "true"))
        cluster.node(2).stop()
        send(b.user(2, key, PhoneNumber=None) for key in keys[:3])
        wait_for(lambda: all_have(3, "replica_version = 2"))
        stopped.process("bridge").stop()

        cluster.node(1).kill()
        cluster.node(2).start()
        wait_for(lambda: (found := partition()) and found.leader == 2)
        send(b.user_blocked(3, key) for key in keys)
        cluster.node(1).start()
        stopped.process("bridge").start()

        wait_for(lambda: all_have(5, "status = 'Blocked'"))
        for each in (running, stopped):
            [gap] = Pin(each.db).incidents()
            assert gap["kind"] == "GAP"
            assert "cut back to 5 after it had been read up to 8" in gap["detail"]


def test_the_relay_follows_a_topic_that_was_made_anew_on_another_broker(deployment):
    """An election raises the leader epoch, and the new topic starts again below it."""
    pin, cluster, topic = Pin(deployment.db), deployment.kafka, deployment.topics.pin_users_topic

    def leader():
        with suppress(KafkaException, KeyError):
            found = cluster.admin().list_topics(topic, timeout=5).topics[topic]
            return found.partitions[0].leader

    def make_anew(*nodes):
        admin = cluster.admin()
        admin.delete_topics([topic])[topic].result()
        admin.create_topics([NewTopic(topic, 1, replica_assignment=[list(nodes)])])[topic].result()
        wait_for(lambda: leader() == nodes[0])

    make_anew(1, 2, 3)
    cluster.node(1).stop()
    cluster.node(1).start()
    deployment.start("worker", "beat", worker_concurrency=1)
    pin.add_investor()
    pin.set_user_status(b.INVESTOR, "Invited")
    wait_for(pin.quiet)

    make_anew(3, 1)
    pin.set_user_status(b.INVESTOR, "Blocked")

    wait_for(pin.quiet, PATIENCE_SECONDS)
    assert json.loads(deployment.published(topic)[-1].value)["Payload"]["Status"] == "Blocked"
    assert "acknowledges nothing" not in deployment.logs("worker")


def test_the_operators_commands_and_flower_work_on_the_replicated_servers(deployment):
    deployment.start("flower")

    doctor = deployment.cli("doctor")

    assert (doctor.returncode, doctor.stderr) == (0, ""), doctor.stdout
    assert "with 3 broker(s)" in doctor.stdout
    assert "outage" not in deployment.logs("flower")

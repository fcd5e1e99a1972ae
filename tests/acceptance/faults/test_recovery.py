"""Faults that need a deployment of their own."""

import pytest
from confluent_kafka import TopicPartition

from consumer.positions import PositionTracker
from devstack.process import start_all, stop_all
from runtime import kafka as clients
from runtime.topics import create_topics
from tests.support import builders as b
from tests.support import stored
from tests.support.injections import reset_the_offsets_to_zero
from tests.support.rig import ROLES
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def outages(deployment, role):
    return [line["cause"] for line in deployment.log_lines(role) if line["event"] == "outage"]


def test_roles_that_start_before_their_services_say_so_once_and_wait(deployment, rig):
    servers = [deployment.kafka, deployment.postgres, deployment.redis_server]
    for server in servers:
        server.kill()
    everyone = deployment.launch(*ROLES, "api", "flower")
    wait_for(lambda: all(outages(deployment, role) for role in ROLES))
    assert deployment.cli("alive", "worker").returncode == 0
    start_all(servers)

    deployment.send(*rig.new_history(200))
    rig.verify()
    assert sum("PostgreSQL" in cause for cause in outages(deployment, "bridge")) == 1
    assert sum("Redis" in cause for cause in outages(deployment, "beat")) == 1

    with rig.load(600, seconds=3):
        stop_all(everyone, seconds=10)
    assert {each.name: each.exit_code for each in everyone} == {each.name: 0 for each in everyone}


def test_redis_dying_just_as_a_worker_is_ready_is_an_outage_and_no_error(deployment, pin):
    with deployment.db.engine.begin() as holder:  # The first heartbeat comes before the first poll.
        holder.exec_driver_sql(stored.LOCK_HEARTBEATS)
        deployment.start("worker")
        deployment.redis_server.kill()
    wait_for(lambda: outages(deployment, "worker"))
    deployment.redis_server.start()
    deployment.start("bridge")
    deployment.send(b.tenant())

    wait_for(pin.company)
    assert [line for line in deployment.log_lines() if line["level"] == "error"] == []


def test_a_database_that_is_made_anew_is_filled_from_the_topics(deployment, rig):
    deployment.start(*ROLES)
    deployment.send(*rig.new_history(300))
    rig.settle()

    name = rig.db.url.rpartition("/")[2]
    deployment.postgres.drop_database(name)
    deployment.postgres.create_database(name)
    wait_for(lambda: any("migrate" in cause for cause in outages(deployment, "bridge")))
    deployment.process("worker").freeze()  # Until the rig's copy of the outbox is back.
    assert deployment.cli("migrate").returncode == 0
    stored.keep_written_messages(rig.db)
    deployment.process("worker").thaw()

    rig.caused.add("RESTORED")
    wait_for(lambda: "every outgoing Version is raised" in deployment.logs("worker"))
    rig.verify()


def test_a_database_that_goes_back_with_no_connection_lost_is_noticed_too(deployment, rig):
    deployment.start(*ROLES)
    deployment.send(*rig.new_history(200))
    rig.settle()
    stored.empty_news(rig.db)
    rig.verify()


def test_an_offset_reset_reads_everything_again_and_changes_and_publishes_nothing(
    deployment, rig, pin
):
    deployment.start(*ROLES)
    events = [*rig.new_history(200), b.user(FullName=None)]
    deployment.send(*events)
    rig.settle()

    def everything():
        tables = ("identity.users", "identity.talent_sync_states", "news.author_replicas")
        rows = [rig.db.rows(f"SELECT t::text FROM {table} t ORDER BY 1") for table in tables]
        rows += stored.everything(rig.db)
        return rows, deployment.ends(*rig.topics.outgoing), pin.counter("talent_sync_dlq_total")

    before = everything()
    duplicates = deployment.logs("worker").count('"duplicate"')
    reset_the_offsets_to_zero(rig)
    wait_for(lambda: deployment.logs("worker").count('"duplicate"') == duplicates + len(events))
    rig.settle()
    assert everything() == before


def test_no_user_is_published_before_kafka_has_acknowledged_the_company(deployment, rig, pin):
    topics, admin = deployment.topics, deployment.kafka.admin()
    missing = topics.pin_companies_topic
    admin.delete_topics([missing])[missing].result()
    deployment.start("bridge", "worker", "beat")
    deployment.send(b.tenant(), b.user())

    wait_for(pin.user)
    wait_for(lambda: any(missing in cause for cause in outages(deployment, "worker")))
    assert deployment.published(topics.pin_users_topic) == []
    wait_for(lambda: f"{missing} does not exist" in deployment.cli("status").stdout)
    create_topics(admin, topics, [missing])
    wait_for(lambda: deployment.published(topics.pin_users_topic))
    assert len(deployment.published(topics.pin_companies_topic)) == 1


def test_a_kafka_outage_uses_up_no_attempt_of_a_waiting_user(deployment, pin):
    retries = {"retry_base_seconds": 0.2, "retry_max_seconds": 0.2, "retry_attempts": 100}
    deployment.start("bridge", "worker", "beat", **retries)
    deployment.send(b.user())
    wait_for(lambda: pin.history() == ["waiting"])
    deployment.kafka.kill()
    wait_for(lambda: stored.trouble(deployment.db, "bridge"))

    def attempts_after_more_tries():
        tries = deployment.logs("worker").count('"waiting"')
        wait_for(lambda: deployment.logs("worker").count('"waiting"') > tries + 3)
        [entry] = stored.open_entries(deployment.db)
        return entry["attempts"]

    assert attempts_after_more_tries() == attempts_after_more_tries()


def test_the_sweeper_sends_nothing_for_work_that_is_merely_queued(deployment, pin):
    """One worker serves the sweeper and nobody serves `sync`, so that queue only grows older."""
    deployment.start("bridge", "beat", "worker --queues outbox")
    deployment.send(b.tenant())
    wait_for(lambda: deployment.redis.llen("sync") == 1)
    # Work that is older than the queued task has lost its own, and shows that the sweeper has run.
    deployment.send(b.tenant(id=b.OTHER_COMPANY))
    wait_for(lambda: deployment.redis.llen("sync") == 2)
    wait_for(lambda: stored.all_overdue(deployment.db, seconds=9))
    stored.make_overdue(deployment.db, b.COMPANY, seconds=60)

    wait_for(lambda: deployment.redis.llen("sync") > 2)
    [newest, *older] = deployment.redis.lrange("sync", 0, -1)
    assert b.COMPANY.encode() in newest
    assert b.OTHER_COMPANY.encode() not in newest
    assert len(older) == 2


def test_a_bridge_notices_an_emptied_database_before_it_has_told_kafka_any_offset(
    deployment, monkeypatch
):
    for name, value in deployment.env.items():
        monkeypatch.setenv(name, value)
    topic, tracker = deployment.topics.users_topic, PositionTracker("bridge", "")
    consumer, admin = clients.consumer(deployment.topics.bridge_group), clients.admin()
    partitions = [TopicPartition(topic, 0)]
    deployment.ends(topic)  # This waits until the new topic has its leaders.
    tracker.take_up(consumer, admin, partitions, kept=())
    tracker.advanced({(topic, 0): 5}, {(topic, 0): 0})
    stored.forget_positions(deployment.db, "bridge")

    tracker.take_up(consumer, admin, partitions, kept=())

    consumer.close()
    assert [each["kind"] for each in stored.incidents(deployment.db)] == ["RESTORED"]

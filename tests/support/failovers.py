"""The faults that need replicas. Each leaves the servers whole again."""

from contextlib import ExitStack, contextmanager, suppress

from confluent_kafka import KafkaException

from tests.support.database import Database
from tests.support.replicated import KafkaCluster, PostgresPair, RedisWithSentinels
from tests.support.rig import PATIENCE_SECONDS
from tests.support.waiting import wait_for

FAILOVERS = []


def failover(function):
    FAILOVERS.append(function)
    return function


@contextmanager
def replicated_servers(folder):
    servers = PostgresPair(folder), RedisWithSentinels(folder), KafkaCluster(folder)
    with ExitStack() as running:
        for each in servers:
            running.callback(each.stop)
            each.start()
        yield servers


def wait_for_the_standby(pair):
    primary = Database(pair.primary.url())
    now = primary.value("SELECT pg_current_wal_lsn()")
    streaming = "SELECT 1 FROM pg_stat_replication WHERE state = 'streaming' AND replay_lsn >= :now"
    wait_for(lambda: primary.value(streaming, now=now), PATIENCE_SECONDS)
    primary.close()


@failover
def promote_a_synchronous_standby(rig):
    """Crash the primary. No commit that anyone was told of is lost, so no incident opens."""
    pair = rig.deployment.postgres
    wait_for_the_standby(pair)
    with rig.db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as operator:
        operator.exec_driver_sql("ALTER SYSTEM SET synchronous_standby_names = '*'")
        operator.exec_driver_sql("SELECT pg_reload_conf()")
    rig.see_events_flow()
    pair.primary.kill()
    pair.promote()
    rig.see_events_flow()
    pair.rejoin()


@failover
def promote_a_standby_that_lacks_commits(rig):
    pair = rig.deployment.postgres
    wait_for_the_standby(pair)
    pair.standby.stop()
    rig.see_events_flow()
    pair.primary.kill()
    pair.promote()
    rig.caused.add("RESTORED")
    rig.see_events_flow()
    pair.rejoin()


def _lose_the_redis_master(rig, how):
    group = rig.deployment.redis_server
    old = group.master
    wait_for(lambda: rig.deployment.redis.info().get("slave0", {}).get("state") == "online")
    getattr(old, how)()
    wait_for(lambda: group.master is not old, PATIENCE_SECONDS)
    rig.see_events_flow()
    old.kill()
    group.start()


@failover
def kill_the_redis_master(rig):
    _lose_the_redis_master(rig, "kill")


@failover
def freeze_the_redis_master(rig):
    """Act as if the master's host had vanished: no connection is closed."""
    _lose_the_redis_master(rig, "freeze")


def _ask_kafka(rig, question):
    def answer():
        with suppress(KafkaException):
            return question(rig.deployment.kafka.admin())

    return wait_for(answer, PATIENCE_SECONDS)


def _partitions_in_sync(admin):
    topics = admin.list_topics(timeout=10).topics
    whole = all(len(each.isrs) == 3 for it in topics.values() for each in it.partitions.values())
    return whole and topics


def _lose_a_broker(rig, choose, how):
    topics = _ask_kafka(rig, _partitions_in_sync)
    broker = rig.deployment.kafka.node(choose(topics))
    getattr(broker, how)()
    rig.see_events_flow()
    broker.thaw()
    broker.start()
    _ask_kafka(rig, _partitions_in_sync)


def _lose_a_leader(rig, how):
    topic = rig.random.choice([rig.topics.users_topic, rig.topics.pin_users_topic])
    _lose_a_broker(rig, lambda found: found[topic].partitions[rig.random.randrange(3)].leader, how)


@failover
def kill_a_partitions_leader(rig):
    _lose_a_leader(rig, "kill")


@failover
def stop_a_partitions_leader_cleanly(rig):
    _lose_a_leader(rig, "stop")


@failover
def freeze_a_partitions_leader(rig):
    """Freeze the leader, which then wakes up believing that it still leads."""
    _lose_a_leader(rig, "freeze")


@failover
def kill_the_groups_coordinator(rig):
    def coordinator(admin):
        group = rig.topics.bridge_group
        return admin.describe_consumer_groups([group])[group].result().coordinator.id

    _lose_a_broker(rig, lambda _: _ask_kafka(rig, coordinator), "kill")

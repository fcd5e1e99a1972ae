"""The faults. Each is injected into a rig under load and brings back what it took down."""

import re
import time
from contextlib import contextmanager, suppress

import psutil
from sqlalchemy import text

from devstack.process import start_all, stop_all
from runtime.topics import create_topics
from tests.support import stored
from tests.support.backups import back_up, restore
from tests.support.broker import group_offsets, move_offsets, set_producer_quota
from tests.support.rig import PATIENCE_SECONDS
from tests.support.waiting import wait_for

FAULTS = []
_GATE = 4242
END_OUR_CONNECTIONS = (
    "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'talent-sync'"
)


def fault(function):
    FAULTS.append(function)
    return function


@contextmanager
def caught_at(rig, operation, table):
    """Enter once some role is inside that statement, which cannot finish until the block ends."""
    key = _GATE + len(table)  # A lock for each table: their names differ in length.
    rig.db.run(f"""
        CREATE OR REPLACE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN PERFORM pg_advisory_xact_lock_shared(TG_ARGV[0]::bigint); RETURN NULL; END';
        CREATE OR REPLACE TRIGGER gate AFTER {operation} ON {table}
        FOR EACH STATEMENT EXECUTE FUNCTION gate({key})
    """)
    with rig.db.engine.begin() as gate:
        gate.execute(text(f"SELECT pg_advisory_xact_lock({key})"))
        rig.deployment.send(*rig.new_history(40))  # So that someone comes, whatever the load.
        waiting = f"SELECT count(*) FROM pg_locks WHERE objid = {key} AND NOT granted"
        wait_for(lambda: rig.db.value(waiting), PATIENCE_SECONDS)
        yield


def wait_until_noticed(rig, *roles, saying):
    """Wait until each role has logged that outage and not its end. The chaos test then prolongs it."""

    def noticed(process):
        lines = re.findall(rf'{saying}.*"event":"(outage|resumed)"', process.output())
        return lines[-1:] == ["outage"]

    for role in roles:
        wait_for(lambda role=role: any(map(noticed, rig.processes(role))), PATIENCE_SECONDS)
    time.sleep(rig.random.random() * rig.longest_outage_seconds)


def _kill_all(processes):
    for process in processes:
        process.kill()
    return processes


def _kill_children(worker, count=None):
    for child in worker.tree()[1:][:count]:
        with suppress(psutil.NoSuchProcess):
            child.kill()


@fault
def kill_a_bridge(rig):
    rig.pick("bridge").kill()
    start_all(rig.processes("bridge"))


@fault
def kill_the_bridges_before_they_commit(rig):
    with caught_at(rig, *stored.BRIDGE_STORES):
        killed = _kill_all(rig.processes("bridge"))
    start_all(killed)


@fault
def kill_a_worker_child(rig):
    _kill_children(rig.pick("worker"), 1)


@fault
def kill_the_workers_in_the_middle_of_a_task(rig):
    with caught_at(rig, "INSERT", "identity.talent_sync_states"):
        killed = _kill_all(rig.processes("worker"))
    start_all(killed)


@fault
def kill_a_beat(rig):
    rig.pick("beat").kill()
    start_all(rig.processes("beat"))


@fault
def kill_the_relay_between_sending_and_marking(rig):
    with caught_at(rig, *stored.RELAY_FINISHES):
        for worker in rig.processes("worker"):
            _kill_children(worker)


@fault
def kill_news_between_its_two_commits(rig):
    def told_kafka_less_than_it_stored():
        for process in rig.processes("news"):
            process.thaw()
        rig.deployment.send(*rig.new_history(16))
        for process in rig.processes("news"):
            process.freeze()
        positions = stored.positions(rig.db, consumer="news")
        offsets = group_offsets(rig.deployment, rig.topics.news_group)
        return sum(positions.values()) > sum(each.offset for each in offsets)

    wait_for(told_kafka_less_than_it_stored, PATIENCE_SECONDS)
    start_all(_kill_all(rig.processes("news")))


@fault
def kill_redis_and_restart_it_empty(rig):
    rig.deployment.redis_server.kill()
    wait_until_noticed(rig, "worker", "beat", saying="Redis")
    rig.deployment.redis_server.start()


@fault
def flush_redis_with_tasks_queued(rig):
    for worker in rig.processes("worker"):
        worker.freeze()
    # Nothing else will come for these aggregates, so only the sweeper can save them.
    rig.deployment.send(*(events := rig.new_history(40)))
    ids = list({event["EventId"] for event in events})
    wait_for(lambda: stored.count_stored(rig.db, ids) == len(ids), PATIENCE_SECONDS)
    rig.deployment.redis.flushdb()
    for worker in rig.processes("worker"):
        worker.thaw()


@fault
def freeze_redis(rig):
    rig.deployment.redis_server.freeze()
    wait_until_noticed(rig, "beat", saying="Redis")
    rig.deployment.redis_server.thaw()


@fault
def crash_postgres(rig):
    rig.deployment.postgres.kill()
    wait_until_noticed(rig, "bridge", "news", saying="PostgreSQL")
    rig.deployment.postgres.start()


@fault
def terminate_the_database_connections(rig):
    with caught_at(rig, "INSERT", "identity.talent_sync_states"):
        rig.db.run(END_OUR_CONNECTIONS)


@fault
def make_the_database_read_only_for_a_while(rig):
    """Act as a demoted primary does. Connections that are made meanwhile stay read-only for good."""
    name = rig.db.value("SELECT current_database()")
    with rig.db.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as operator:
        operator.exec_driver_sql(f"ALTER DATABASE {name} SET default_transaction_read_only = on")
        operator.exec_driver_sql(END_OUR_CONNECTIONS)
        try:
            wait_until_noticed(rig, "bridge", "news", saying="PostgreSQL")
        finally:
            operator.exec_driver_sql(f"ALTER DATABASE {name} RESET default_transaction_read_only")
    rig.see_events_flow()


@fault
def restore_a_backup(rig):
    backup = back_up(rig.deployment)
    rig.see_events_flow()
    restore(rig.deployment, backup)
    rig.caused.add("RESTORED")
    rig.see_events_flow()


@fault
def keep_rows_locked(rig):
    """Lock some rows as other PIN code might, and see the other events flow meanwhile."""
    events = rig.new_history(40)
    rig.deployment.send(*events[:20])
    rig.see_events_flow()
    ids = [event["Payload"]["Id"] for event in events]
    with rig.db.engine.begin() as other_code:
        for table in ("companies", "users"):
            chosen = "id = ANY(CAST(:ids AS uuid[]))"
            query = f"SELECT FROM identity.{table} WHERE {chosen} FOR UPDATE SKIP LOCKED"
            other_code.execute(text(query), {"ids": ids})
        rig.deployment.send(*events[20:])
        rig.see_events_flow()
        time.sleep(rig.random.random() * rig.longest_outage_seconds)


@fault
def have_a_trigger_refuse_some_users(rig):
    """Refuse them with the SQLSTATE of a missing privilege, which could pass for an outage."""
    if not rig.db.value("SELECT to_regclass('refused')"):
        rig.db.run("""
            CREATE TABLE refused (id uuid);
            CREATE FUNCTION refuse_chosen() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
                IF NEW.id IN (SELECT id FROM public.refused) THEN RAISE insufficient_privilege; END IF;
                RETURN NEW;
            END $$;
            CREATE TRIGGER refuse BEFORE INSERT OR UPDATE ON identity.users
            FOR EACH ROW EXECUTE FUNCTION refuse_chosen()
        """)
    events = rig.new_history(40)
    users = [each["Payload"]["Id"] for each in events if each["EventType"].startswith("User")]
    chosen = list(dict.fromkeys(users))[:3]
    rig.db.run("INSERT INTO refused SELECT unnest(CAST(:ids AS uuid[]))", ids=chosen)
    rig.deployment.send(*events)

    def has_failed():
        entries = [each for key in chosen for each in stored.open_entries(rig.db, aggregate_id=key)]
        return any("INTERNAL" in (each["code"] or "") for each in entries)

    wait_for(has_failed, PATIENCE_SECONDS)
    rig.see_events_flow()
    rig.db.run("DELETE FROM refused")


@fault
def throttle_the_broker(rig):
    def is_held_back():
        rig.deployment.send(*rig.new_history(40))
        return stored.has_unsent_messages(rig.db, older_than="2 seconds")

    set_producer_quota(rig.deployment.kafka, "talent-sync", 10_000)
    try:
        wait_for(is_held_back, PATIENCE_SECONDS)
    finally:
        set_producer_quota(rig.deployment.kafka, "talent-sync", None)


@fault
def kill_kafka(rig):
    rig.deployment.kafka.kill()
    wait_until_noticed(rig, "bridge", "news", saying="Kafka")
    rig.deployment.kafka.start()


@fault
def delete_an_outgoing_topic_for_a_while(rig):
    topic, admin = rig.topics.pin_access_topic, rig.deployment.kafka.admin()
    with caught_at(rig, *stored.RELAY_FINISHES):  # Nothing is in flight, so nothing is unseen.
        rig.deleted_records[topic] += rig.deployment.published(topic)
        admin.delete_topics([topic])[topic].result()
    rig.deployment.send(*rig.new_history(40))
    wait_until_noticed(
        rig, "worker", saying=f"the outbox is held because the Kafka topic {topic} does not exist"
    )
    create_topics(admin, rig.topics, [topic])
    wait_for(lambda: any(rig.deployment.ends(topic).values()), PATIENCE_SECONDS)


@fault
def reset_the_offsets_to_zero(rig):
    consumers = rig.processes("bridge") + rig.processes("news")
    stop_all(consumers)
    for group in (rig.topics.bridge_group, rig.topics.news_group):
        if offsets := group_offsets(rig.deployment, group):
            zeros = {(each.topic, each.partition): 0 for each in offsets}
            move_offsets(rig.deployment, group, zeros)
    start_all(consumers)


@fault
def stop_and_start_one_of_each_role(rig):
    leaving = [rig.pick(role) for role in ("bridge", "worker", "beat", "news")]
    stop_all(leaving, seconds=10)
    unclean = {each.log: each.exit_code for each in leaving if each.exit_code != 0}
    assert not unclean, unclean
    start_all(leaving)

"""The faults of a neighbour or a server that is set up differently. Each puts things back afterwards."""

import json
import os

from confluent_kafka import Consumer

from devstack.process import start_all, stop_all
from tests.support import stored
from tests.support.database import create_database, drop_database
from tests.support.injections import END_OUR_CONNECTIONS
from tests.support.rig import PATIENCE_SECONDS
from tests.support.waiting import wait_for

SETUPS = []


def _shaped_like_a_message(number, **parts):
    properties = {
        "delivery_tag": str(number),
        "delivery_info": {"exchange": "", "routing_key": "sync"},
    }
    return json.dumps({"body": "", "properties": properties} | parts)


JUNK = [
    *(b"\xff", "text", "[]", "null", "{}", '{"headers": 1}'),
    # Each of these fails only after it has taken one of the worker's slots.
    *(_shaped_like_a_message(number, headers={"task": "sync"}) for number in range(4)),
]


def setup(function):
    SETUPS.append(function)
    return function


@setup
def put_junk_in_the_redis_queues(rig):
    for queue in ("sync", "outbox", "dlq"):
        rig.deployment.redis.lpush(queue, *JUNK)
    rig.see_events_flow()


@setup
def let_another_deployments_worker_take_tasks(rig):
    deployment, url = rig.deployment, create_database(rig.deployment.postgres)
    [stranger] = deployment.start("worker", database_url=url)
    wait_for(lambda: "another deployment" in stored.trouble(rig.db, "worker"), PATIENCE_SECONDS)
    stranger.kill()
    deployment.processes.remove(stranger)
    drop_database(deployment.postgres, url)


@setup
def let_another_consumer_join_the_bridges_group(rig):
    """Let a stranger commit offsets for records that no bridge has read."""
    options = {"bootstrap.servers": rig.deployment.kafka.bootstrap_servers, "log_level": 0}
    stranger = Consumer(options | {"group.id": rig.topics.bridge_group, "client.id": "a"})
    stranger.subscribe(rig.topics.incoming)

    def has_taken_a_record():
        rig.deployment.send(*rig.new_history(16))
        return (message := stranger.poll(1)) is not None and not message.error()

    wait_for(has_taken_a_record, PATIENCE_SECONDS)
    stranger.close()


@setup
def change_the_databases_defaults(rig):
    rig.db.set_defaults(
        datestyle="German", standard_conforming_strings="off", search_path="public, sync"
    )
    rig.db.run(END_OUR_CONNECTIONS)
    rig.see_events_flow()
    rig.db.set_defaults(
        datestyle="DEFAULT", standard_conforming_strings="DEFAULT", search_path="DEFAULT"
    )


@setup
def restart_the_sequences(rig):
    """Act as a logical upgrade does, for which the roles are stopped."""
    rig.deployment.send(*rig.new_history(200))
    rig.see_events_flow()
    stop_all(rig.deployment.processes, seconds=10)
    stored.restart_sequences(rig.db)
    start_all(rig.deployment.processes)


@setup
def truncate_talents_log_and_refill_it(rig):
    """Make every replica lose records that the bridge has read, as an unclean leader election does."""
    deployment, kafka = rig.deployment, rig.deployment.kafka

    def wait_until_read():
        wait_for(lambda: rig.read_to_the_end("bridge", rig.topics.incoming), PATIENCE_SECONDS)

    with rig.talent:
        wait_until_read()
        sizes = {
            segment: segment.stat().st_size
            for broker in getattr(kafka, "members", [kafka])
            for segment in broker.log.parent.glob(f"kafka/data/{rig.topics.users_topic}-*/*.log")
        }
        deployment.send(*rig.new_history(40))
        wait_until_read()
        for bridge in rig.processes("bridge"):
            bridge.freeze()
        kafka.kill()
        for segment, size in sizes.items():
            os.truncate(segment, size)
        kafka.start()
        deployment.replace_sender()
        deployment.send(*rig.new_history(120))
        for bridge in rig.processes("bridge"):
            bridge.thaw()
    rig.caused.add("GAP")
    wait_for(lambda: "GAP" in {each["kind"] for each in stored.incidents(rig.db)}, PATIENCE_SECONDS)

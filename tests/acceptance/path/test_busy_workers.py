"""What the pipeline does when the workers are busy."""

import base64
import json

import pytest
from confluent_kafka import Producer

from consumer.polling import BATCH_SIZE
from tests.support import builders as b
from tests.support import stored, triggers
from tests.support.waiting import wait_for


def ids_of(task):
    (_, keys), *_ = json.loads(base64.b64decode(json.loads(task)["body"]))
    return keys


def is_prefetched(deployment):
    return any(b.USER.encode() in task for task in deployment.redis.hvals("unacked"))


def actions(deployment):
    return [line["action"] for line in deployment.log_lines("worker") if "action" in line]


@pytest.mark.parametrize("source", ["import", "kafka"])
def test_a_live_event_overtakes_due_retries(deployment, pin, export, source):
    db = deployment.db
    deployment.start("bridge", "worker --queues sync", worker_concurrency=1, retry_base_seconds=2)
    deployment.send(b.tenant())
    early = [b.user(id=b.new_id(), TenantId=b.OTHER_COMPANY, PhoneNumber=None) for _ in range(2)]
    wait_for(pin.company)
    if source == "import":
        assert deployment.cli("import", export(*early)).returncode == 0
    else:
        deployment.send(*early)
    wait_for(lambda: len(stored.open_entries(db, state="waiting")) == 2)

    with triggers.closed_gate(db, "UPDATE ON identity.companies"):  # It holds the only process.
        deployment.send(b.tenant(2))
        wait_for(lambda: triggers.is_anyone_at_the_gate(db))
        wait_for(lambda: stored.all_overdue(db, seconds=1, state="waiting"))
        deployment.send(b.user())
        wait_for(lambda: deployment.redis.llen("sync") == 1 or is_prefetched(deployment))
        before = len(actions(deployment))

    wait_for(lambda: len(actions(deployment)) >= before + 4)
    assert actions(deployment)[before : before + 4] == ["updated", "created", "waiting", "waiting"]


def test_a_moderate_rate_shares_tasks_once_they_pile_up(deployment):
    """No worker runs, and the events come at about 40 a second, which is no burst by itself."""
    deployment.start("bridge")

    def newest_task_is_a_batch():
        deployment.send(*[b.user(id=b.new_id()) for _ in range(8)])
        if newest := deployment.redis.lindex("sync", 0):
            return len(ids_of(newest)) > 1
        return False

    wait_for(newest_task_is_a_batch)


def test_a_backlog_is_shared_out_by_ranges_of_ids_and_each_user_gets_a_task(deployment):
    """No worker runs, so the first task keeps the workers busy for good, and no sweeper helps out."""
    users = {b.new_id() for _ in range(4 * BATCH_SIZE)}
    deployment.send(*[b.user_blocked(1, key) for key in users])
    deployment.start("bridge")

    def tasks():
        return [ids_of(each) for each in deployment.redis.lrange("sync", 0, -1)]

    wait_for(lambda: sum(map(len, tasks())) == len(users))
    assert {key for each in tasks() for key in each} == users
    first_digits = [{key[0] for key in each} for each in tasks() if len(each) > 1_000]
    assert min(map(len, first_digits)) < 16


def test_gathered_ids_get_their_tasks_when_the_rest_of_a_backlog_never_comes(deployment):
    """The topic ends in an aborted transaction, which counts as lag but yields no record."""
    users = {b.new_id() for _ in range(3 * BATCH_SIZE)}
    deployment.send(*[b.user_blocked(1, key) for key in users])
    producer = Producer(
        {"bootstrap.servers": deployment.kafka.bootstrap_servers, "transactional.id": b.new_id()}
    )
    producer.init_transactions(30)
    producer.begin_transaction()
    for number in range(9 * BATCH_SIZE):
        producer.produce(deployment.topics.users_topic, b"{}", str(number))
    producer.flush(30)
    producer.abort_transaction(30)
    deployment.start("bridge")

    def sent():
        return {key for each in deployment.redis.lrange("sync", 0, -1) for key in ids_of(each)}

    wait_for(lambda: sent() == users)


def test_a_commit_wakes_whatever_waited_for_it_with_no_beat_and_no_retry(deployment, pin):
    deployment.start("bridge", "worker", retry_base_seconds=3600, retry_max_seconds=3600)
    deployment.send(b.user())
    wait_for(lambda: actions(deployment) == ["waiting"])
    deployment.send(b.tenant())
    wait_for(pin.user)

    deployment.send(b.user(id=b.OTHER_USER))
    wait_for(lambda: actions(deployment).count("waiting") == 2)
    deployment.send(b.user(2, PhoneNumber=b.OTHER_PHONE))
    assert wait_for(lambda: pin.user(b.OTHER_USER))["phone_number"] == b.PHONE

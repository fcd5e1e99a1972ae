"""Other programs and other deployments share the sync's Redis or its Kafka group."""

import pytest

from tests.support import builders as b
from tests.support import stored
from tests.support.setups import JUNK
from tests.support.waiting import wait_for
from worker.main_process import WORKERS_KEY


@pytest.fixture
def other_database(database_url):
    """Return the URL of a migrated database that is not the deployment's."""
    return database_url


def findings(status):
    return " ".join(each["text"] for each in status()["findings"])


def test_values_in_redis_that_are_no_celery_messages_are_dropped(deployment, pin):
    for queue in ("sync", "outbox"):
        deployment.redis.lpush(queue, *JUNK)
    deployment.start("bridge")
    # In a burst, the bridge reads the oldest value in the queue.
    deployment.send(b.tenant(), *[b.user(id=b.new_id(), PhoneNumber=None) for _ in range(50)])
    wait_for(lambda: len(stored.open_entries(deployment.db)) == 51)

    [worker] = deployment.start("worker", worker_concurrency=1)
    wait_for(lambda: not deployment.redis.llen("sync"))
    number = deployment.env["TALENT_SYNC_REDIS_URL"].rpartition("/")[2]
    wait_for(lambda: deployment.redis.publish(f"/{number}.celery.pidbox", "[]"))
    deployment.send(b.user())

    wait_for(lambda: pin.user() and pin.quiet())
    assert (worker.running, '"outage"' in deployment.logs()) == (True, False)


def test_another_deployments_worker_on_the_same_redis_database_is_named(
    deployment, other_database, status
):
    deployment.start("bridge", "worker", "worker", "beat", "news", worker_concurrency=1)
    wait_for(lambda: status()["healthy"])

    [stranger] = deployment.start("worker", database_url=other_database, worker_concurrency=1)

    wait_for(lambda: "another deployment's worker" in findings(status))
    assert f"/{stranger.tree()[0].pid}) takes tasks from this Redis database" in findings(status)
    assert not status()["healthy"]


def test_a_queue_that_no_worker_serves_is_named_as_a_stopped_role_is(deployment, status):
    roles = ("worker --queues sync", "worker --queues outbox,dlq", "bridge", "beat", "news", "api")
    only, *_ = deployment.start(*roles, worker_concurrency=1)
    wait_for(lambda: status()["healthy"])

    pid = only.tree()[0].pid
    only.kill()
    deployment.redis.delete(WORKERS_KEY)  # Its name leaves Redis before its heartbeat is old.
    stored.make_worker_look_killed(deployment.db, pid)

    assert status()["healthy"] is False
    assert findings(status) == "Not running: a worker for the queue sync."
    assert 'talent_sync_queue_workers{queue="sync"} 0.0' in deployment.metrics()
    assert 'talent_sync_queue_workers{queue="dlq"} 1.0' in deployment.metrics()


@pytest.mark.slow
def test_partitions_that_another_deployments_bridge_has_taken_are_named_and_read_afterwards(
    deployment, other_database, status, managers, blocked
):
    deployment.start("bridge", "worker", "beat", "news", "api")
    keys = managers(40)
    [stranger] = deployment.start(
        "bridge", database_url=other_database, redis_url=deployment.redis_server.url(0)
    )

    deployment.send(*[b.user_blocked(2, key) for key in keys])

    wait_for(lambda: f"{deployment.topics.users_topic}/" in findings(status))
    assert "another consumer may have joined" in findings(status)
    assert (status()["healthy"], blocked() < 40) == (False, True)
    assert 'talent_sync_unread_partitions{role="bridge"} 0' not in deployment.metrics()
    assert 'talent_sync_unread_partitions{role="bridge"}' in deployment.metrics()
    stranger.stop()
    wait_for(lambda: blocked() == 40 and status()["healthy"])
    assert stored.incidents(deployment.db) == []

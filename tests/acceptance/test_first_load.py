"""The first day, through real processes and the real broker."""

from tests.support import broker, stored
from tests.support import builders as b
from tests.support.waiting import wait_for


def test_an_import_completes_a_user_whose_snapshot_was_compacted_away(deployment, pin, export):
    topic = deployment.topics.users_topic
    broker.configure(deployment, topic, segment_ms=100)
    others = [b.user(n, id=b.OTHER_USER, PhoneNumber=b.OTHER_PHONE) for n in (1, 2)]
    deployment.send(b.tenant(), b.user(1), *others)
    block = b.user_blocked(2)

    def compacted():
        deployment.send(block)  # Only a new record closes the segment before it.
        left = [each.body for each in deployment.published(topic) if each.key == b.USER]
        return all(each == block for each in left)

    wait_for(compacted)
    deployment.start("bridge", "worker", "beat")
    wait_for(lambda: pin.state() and pin.user(b.OTHER_USER).get("replica_version") == 2)
    assert (pin.user(), pin.letters()) == ({}, [])
    assert deployment.answer("status")["awaiting_snapshot"] == 1

    path = export(b.user(1)["Payload"], others[1]["Payload"], b.tenant()["Payload"])
    ran = deployment.cli("import", path, "--wait")
    assert ran.returncode == 0, ran.stderr
    assert "created 1 updated 0 skipped 2 (stale 2)" in " ".join(ran.stdout.split())
    assert (pin.user()["status"], pin.user()["replica_version"]) == ("Blocked", 2)
    assert not stored.aggregates_without_snapshot(pin.db)


def test_a_live_block_overtakes_an_import_that_was_queued_before_it(deployment, pin, export):
    deployment.start("bridge", "worker", worker_concurrency=1)
    deployment.send(b.tenant(), b.user())
    wait_for(pin.user)
    users = [b.user(id=b.new_id(), PhoneNumber=None)["Payload"] for _ in range(1_500)]
    # A task for each user makes a small import as long a queue as a large one.
    assert deployment.cli("import", export(*users), task_size=1).returncode == 0

    deployment.send(b.user_blocked(2))
    wait_for(lambda: pin.user()["status"] == "Blocked")
    assert stored.count_overtaken_by_block(pin.db) > 100

"""What the pipeline does when the workers are busy."""

import base64
import json

from tests.support import builders as b
from tests.support.waiting import wait_for


def test_a_live_event_overtakes_the_due_retries_of_an_import(deployment):
    db = deployment.db
    deployment.start("bridge", "worker --queues sync", worker_concurrency=1, retry_base_seconds=2)
    deployment.send(b.tenant())
    early = [b.user(id=b.new_id(), TenantId=b.OTHER_COMPANY, PhoneNumber=None) for _ in range(2)]
    (export := deployment.folder / "export.json").write_text(json.dumps(early))
    assert deployment.cli("import", export).returncode == 0
    wait_for(lambda: db.value("SELECT count(*) FROM sync.inbox WHERE state <> 'pending'") == 3)

    db.run("""
        CREATE FUNCTION gate() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            WHILE NOT pg_try_advisory_xact_lock(1) LOOP PERFORM pg_sleep(0.05); END LOOP;
            RETURN NEW;
        END $$;
        CREATE TRIGGER gate BEFORE UPDATE ON identity.companies FOR EACH ROW EXECUTE FUNCTION gate()
    """)
    with db.engine.begin() as holder:  # Keeps the only worker process busy.
        holder.exec_driver_sql("SELECT pg_advisory_xact_lock(1)")
        deployment.send(b.tenant(2))
        wait_for(
            lambda: db.value("SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
        )
        retry_is_due = (
            "SELECT max(due_at) < now() - interval '1 second' FROM sync.inbox WHERE attempts > 0"
        )
        wait_for(lambda: db.value(retry_is_due))
        deployment.send(b.user())
        wait_for(lambda: deployment.redis.llen("sync") + deployment.redis.hlen("unacked") == 3)
        before = len(actions(deployment))

    wait_for(lambda: len(actions(deployment)) >= before + 4)
    assert actions(deployment)[before : before + 4] == ["updated", "created", "waiting", "waiting"]


def test_a_moderate_rate_shares_tasks_once_they_pile_up(deployment):
    """No worker runs, and the events come at about 40 a second, which is no burst by itself."""
    deployment.start("bridge")

    def newest_task_is_a_batch():
        deployment.send(*[b.user(id=b.new_id()) for _ in range(8)])
        if newest := deployment.redis.lindex("sync", 0):
            (_, keys), *_ = json.loads(base64.b64decode(json.loads(newest)["body"]))
            return len(keys) > 1
        return False

    wait_for(newest_task_is_a_batch)


def actions(deployment):
    return [line["action"] for line in deployment.log_lines("worker") if "action" in line]

"""What an awkward load costs: memory under large records and many dead letters, and a block's delay."""

import time

import httpx

from bench import workloads
from bench.scale import block_seconds
from bench.systems import Figures, running
from bench.workloads import COMPANIES
from devstack.stack import Stack
from tests.support import builders
from tests.support.credentials import bearer
from tests.support.deployment import Deployment
from tests.support.memory import largest_peak, run_measured
from tests.support.released import FORMAT_1, check_out
from tests.support.waiting import wait_for

_DEAD = "SELECT count(*) FROM sync.inbox WHERE state = 'dead'"
_BULK_ACTIONS = (
    ("list", "--json"),
    ("replay", "--all", "--dry-run"),
    ("replay", "--all"),
    ("discard", "--all", "--reason", "benchmark"),
)


def large_records(stack: Stack) -> Figures:
    with running(stack) as system:
        system.add_companies()
        system.deployment.start("news")
        system.consumer.stop()
        for number in range(2_000):
            event = workloads.user(number)
            event["Payload"]["FullName"] = builders.full_name("x" * 240_000)
            system.send([event])
        for number in range(1_000):
            system.deployment.send_raw(system.topics.users_topic, str(number), "x" * 900_000)
        system.consumer.start()
        system.wait_for_messages(COMPANIES + 4_000)
        return {"megabytes": _resolve(system.deployment, 1_000)}


def many_dead_letters(stack: Stack, count: int = 1_000_000) -> Figures:
    with running(stack) as system:
        users = (builders.user(id=workloads.key("user", each), Status="?") for each in range(count))
        system.send(users)
        return {"megabytes": _resolve(system.deployment, count)}


def _resolve(deployment: Deployment, count: int) -> float:
    """The largest process, of the roles and of the commands that list, replay and discard them all."""
    peaks = []
    for action in _BULK_ACTIONS:
        while deployment.db.value(_DEAD) < count:
            time.sleep(1 + count / 200_000)
        peaks.append(run_measured(deployment, "dlq", *action))
    assert deployment.db.value(_DEAD) == 0
    return max(*peaks, largest_peak(deployment))


def waiting_users(stack: Stack, count: int = 45_000) -> Figures:
    """Blocks are sent one a second, while the waiting users go through their first, quick retries."""
    with running(stack) as system:
        system.add_companies()
        system.send(workloads.user(number) for number in range(20))
        early = {"TenantId": builders.new_id(), "PhoneNumber": None}
        system.send(builders.user(id=builders.new_id(), **early) for _ in range(count))
        waiting = "SELECT count(*) FROM sync.inbox WHERE state = 'waiting'"
        wait_for(lambda: system.db.value(waiting) == count, 300)
        delays = []
        for number in range(20):
            delays.append(block_seconds(system, workloads.key("user", number)))
            time.sleep(1)
        return {"median": sorted(delays)[10], "longest": max(delays)}


def upgrade(stack: Stack, users: int = 1_000_000) -> Figures:
    """Release 0.1.0 takes one user, whose rows are then copied under a million ids."""
    folder = stack.folder / builders.new_id()
    with Deployment(folder, stack.postgres, stack.redis, stack.kafka, migrated=False) as deployment:
        deployment.env |= check_out(FORMAT_1, folder)
        deployment.cli("migrate")
        roles = deployment.start("bridge", "worker")
        deployment.send(builders.tenant(), builders.user(PhoneNumber=None))
        wait_for(lambda: deployment.published(deployment.topics.pin_access_topic))
        for role in roles:
            role.stop()
        deployment.db.run(
            f"CREATE TABLE ids AS SELECT gen_random_uuid(), n FROM generate_series(10, {users + 8}) n"
        )
        for table, (owner, changes) in _COPIES.items():
            deployment.db.run(f"""
                INSERT INTO {table} SELECT copy.* FROM {table} original, ids ids (id, n),
                    json_populate_record(original, json_build_object({changes})) copy
                WHERE original.{owner} = '{builders.USER}'
            """)
        deployment.db.run("DROP TABLE ids; ANALYZE")
        del deployment.env["PYTHONPATH"]
        began = time.time()
        assert deployment.cli("migrate").returncode == 0
        seconds = time.time() - began
        return {"seconds": seconds, "search_ms": _slowest_search(deployment)}


def _slowest_search(deployment: Deployment) -> float:
    """Of each way to search, through the API, among a million users and 20,000 companies."""
    deployment.db.run("""
        INSERT INTO identity.companies (id, type, name, slug, status, inn)
        SELECT gen_random_uuid(), 'Developer', 'ООО «Дом ' || n || '»', n, 'Active', 7700000000 + n
        FROM generate_series(1, 20000) n
    """)
    user = deployment.db.one(
        "SELECT id::text, phone_number, email FROM identity.users OFFSET 500000 LIMIT 1"
    )
    event_id = deployment.db.value("SELECT key::text FROM sync.history OFFSET 500000 LIMIT 1")
    [api] = deployment.start("api")
    with httpx.Client(
        base_url=f"{api.url}/api/v1", headers=bearer(deployment.jwt_secret)
    ) as client:
        client.get("/status")
        answers = [
            client.post("/aggregates/search", json={"query": query})
            for query in (*user.values(), event_id, "req-42", "7700012345", "северный", "дом")
        ]
    assert all(each.json()["items"] for each in answers)
    return max(each.elapsed.total_seconds() for each in answers) * 1000


_COPIES = {
    "identity.users": (
        "id",
        "'id', ids.id, 'phone_number', '+' || 79160000000 + n, 'email', n || '@example.com'",
    ),
    "identity.role_assignments": ("user_id", "'id', ids.id, 'user_id', ids.id"),
    "identity.talent_sync_states": (
        "local_id",
        "'id', ids.id, 'external_id', ids.id, 'local_id', ids.id",
    ),
    "identity.outbox": ("key", "'id', 2 * n + original.id % 2, 'key', ids.id"),
    "sync.aggregates": ("id", "'id', ids.id"),
    "sync.inbox": ("aggregate_id", "'id', n, 'key', ids.id, 'aggregate_id', ids.id"),
}

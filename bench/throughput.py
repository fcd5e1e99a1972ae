"""How fast a backlog goes through, in its everyday and its awkward shapes."""

import time
from io import BytesIO

from bench import workloads
from bench.systems import CELERY, LOOP, Figures, System, ready_at, running
from bench.workloads import COMPANIES, CREATIONS, UPDATES
from devstack.stack import Stack
from tests.support.database import Database, create_database, drop_database
from tests.support.registry import SchemaRegistry
from tests.support.serializers import FORMATS
from tests.support.waiting import wait_for


def backlog(stack: Stack) -> Figures:
    with running(stack) as system:
        rate = system.backlog_rate(CREATIONS, UPDATES)
        return {"rate": rate, "ceiling": _copy_rate(stack, system), "news": _news_rate(system)}


def baselines(stack: Stack) -> Figures:
    rates = {}
    for figure, name in (("celery", CELERY), ("loop", LOOP)):
        with running(stack, name) as system:
            rates[figure] = system.backlog_rate(CREATIONS // 10, UPDATES // 10)
    return rates


def _copy_rate(stack: Stack, system: System) -> float:
    """COPY of the final rows of every table that the sync wrote, into a new database."""
    identity = ["companies", "users", "role_assignments", "talent_sync_states", "outbox"]
    dumps = {
        table: BytesIO()
        for table in [f"identity.{name}" for name in identity] + ["sync.history", "sync.aggregates"]
    }
    target = Database(create_database(stack.postgres))
    with system.db.engine.connect() as source, target.engine.connect() as copy:
        for table, dump in dumps.items():
            source.connection.cursor().copy_expert(f"COPY {table} TO STDOUT", dump)
        began = time.time()
        for table, dump in dumps.items():
            copy.connection.cursor().copy_expert(
                f"COPY {table} FROM STDIN", BytesIO(dump.getvalue()), 2**20
            )
        copy.connection.commit()
        seconds = time.time() - began
    target.close()
    drop_database(stack.postgres, target.url)
    return (CREATIONS + UPDATES) / seconds


def _news_rate(system: System) -> float:
    """News reads what the backlog has just published."""
    [news] = system.deployment.start("news")
    applied = "SELECT sum(value) FROM ops.counters WHERE name = 'news_replica_applied_total'"
    wait_for(lambda: system.db.value(applied) == COMPANIES + CREATIONS + UPDATES, 600)
    seconds = time.time() - ready_at(news)
    assert (
        system.db.value("SELECT count(*) FROM news.author_replicas WHERE source_version = 2")
        == UPDATES
    )
    return (CREATIONS + UPDATES) / seconds


def early_users(stack: Stack) -> Figures:
    """The companies are sent only when every user is waiting, and all of that is on the clock."""
    with running(stack) as system:
        began = system.start_on(workloads.backlog(CREATIONS, 0))
        waited = "SELECT sum(value) FROM ops.counters WHERE label = 'waiting'"
        untried = (
            "SELECT EXISTS (SELECT FROM sync.inbox WHERE due_at IS NOT NULL AND state = 'pending')"
        )
        wait_for(
            lambda: (system.db.value(waited) or 0) >= CREATIONS and not system.db.value(untried),
            600,
        )
        system.send(workloads.companies())
        seconds = system.wait_for_messages(COMPANIES + 2 * CREATIONS) - began
        system.check(CREATIONS, 0, COMPANIES + 2 * CREATIONS)
        return {"rate": CREATIONS / seconds}


def crowding(stack: Stack) -> Figures:
    figures = {}
    for count in (1_250, 5_000, 20_000):
        with running(stack) as system:
            system.add_companies()
            began = system.start_on(workloads.user(0, version) for version in range(1, count + 1))
            figures[f"one_aggregate_{count}"] = (
                system.wait_for_messages(COMPANIES + count + 1) - began
            )
            assert system.db.value("SELECT version FROM identity.users") == count
            namesakes = list(workloads.companies(COMPANIES + count, "Квартал"))[COMPANIES:]
            began = system.start_on(namesakes)
            figures[f"one_name_{count}"] = (
                system.wait_for_messages(COMPANIES + 2 * count + 1) - began
            )
            assert (
                system.db.value("SELECT count(DISTINCT slug) FROM identity.companies")
                == COMPANIES + count
            )
    return figures


def formats(stack: Stack) -> Figures:
    """The backlog's users as Avro and as Protobuf."""
    rates = {}
    for name, serializer in FORMATS.items():
        with SchemaRegistry() as registry, running(stack, **registry.settings) as system:
            system.serialize = serializer(registry.client())
            rates[name] = system.backlog_rate(CREATIONS, UPDATES)
    return rates

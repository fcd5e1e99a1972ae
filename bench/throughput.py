"""How fast a backlog goes through, in its everyday and its awkward shapes."""

import json
import time

from bench import workloads
from bench.systems import Adopted, BareLoop, Figures, PlainCelery, Released, ready_at, running
from bench.workloads import COMPANIES, CREATIONS, UPDATES
from devstack.stack import Stack
from tests.support.registry import Confluent
from tests.support.serializers import FORMATS
from tests.support.waiting import wait_for

SINGLE_TASKS = 3_000


def backlog(stack: Stack) -> Figures:
    with running(stack) as system:
        return system.run_backlog(CREATIONS, UPDATES)


def released(stack: Stack) -> Figures:
    with running(stack, Released) as system:
        return system.run_backlog(CREATIONS, UPDATES)


def bare_loop(stack: Stack) -> Figures:
    with running(stack, BareLoop) as system:
        return system.run_backlog(CREATIONS, UPDATES)


def mapped(stack: Stack) -> Figures:
    """Time the backlog with its users under other names, which the reading settings map back."""
    with running(stack, **workloads.MAPPING) as system:
        system.serialize = lambda event: json.dumps(
            workloads.renamed(event), ensure_ascii=False
        ).encode()
        return system.run_backlog(CREATIONS, UPDATES)


def adopted(stack: Stack) -> Figures:
    """Time the backlog under other names, with national phone spellings, into PIN's own tables."""
    with running(stack, Adopted, **workloads.MAPPING) as system:
        return system.run_backlog(CREATIONS, UPDATES)


def single_tasks(stack: Stack) -> Figures:
    """Compare the product at `TASK_SIZE=1` with the plain Celery build.

    The backlog has no updates, since the product would apply a user's two events in one task.
    """
    with running(stack, task_size=1) as system:
        figures = system.run_backlog(SINGLE_TASKS, 0)
    with running(stack, PlainCelery) as system:
        plain = system.run_backlog(SINGLE_TASKS, 0)
    return figures | {f"plain.{name}": value for name, value in plain.items()}


def news(stack: Stack) -> Figures:
    """Time news on the messages that the backlog has published."""
    replicas = """
        SELECT count(*) AS users, count(*) FILTER (WHERE source_version = 2) AS updated,
            (SELECT count(*) FROM news.company_replicas) AS companies
        FROM news.author_replicas
    """
    expected = {"users": CREATIONS, "updated": UPDATES, "companies": COMPANIES}
    with running(stack) as system:
        system.run_backlog(CREATIONS, UPDATES)
        [role] = system.deployment.start("news")
        wait_for(lambda: system.db.one(replicas) == expected, 600)
        return {"rate": (CREATIONS + UPDATES) / (time.time() - ready_at(role))}


def early_users(stack: Stack) -> Figures:
    """Send the companies only when every user is waiting. All of that is on the clock."""
    with running(stack) as system:
        system.get("/healthz")  # Starts the API before the clock.
        began = system.start_on(workloads.backlog(CREATIONS, 0))
        wait_for(lambda: system.get("/api/v1/status").json()["waiting"] == CREATIONS, 600)
        system.send(workloads.companies())
        seconds = system.wait_for_messages(COMPANIES + 2 * CREATIONS) - began
        system.check(CREATIONS, 0, COMPANIES + 2 * CREATIONS)
        return {"rate": CREATIONS / seconds}


def crowding(stack: Stack) -> Figures:
    """Time many events of one user, and many companies of one name."""
    figures = {}
    for count in (1_250, 5_000, 20_000):
        with running(stack) as system:
            system.add_companies()
            began = system.start_on(workloads.user(0, version) for version in range(1, count + 1))
            ended = system.wait_for_messages(COMPANIES + count + 1)
            figures[f"one_aggregate_{count}"] = ended - began
            assert system.db.value("SELECT version FROM identity.users") == count
            namesakes = list(workloads.companies(COMPANIES + count, "Квартал"))[COMPANIES:]
            began = system.start_on(namesakes)
            ended = system.wait_for_messages(COMPANIES + 2 * count + 1)
            figures[f"one_name_{count}"] = ended - began
            slugs = system.db.value("SELECT count(DISTINCT slug) FROM identity.companies")
            assert slugs == COMPANIES + count
    return figures


def formats(stack: Stack) -> Figures:
    """Time the backlog with its users as Avro and as Protobuf."""
    rates = {}
    for name, serializer in FORMATS.items():
        with Confluent() as registry, running(stack, **registry.settings) as system:
            system.serialize = serializer(registry.client())
            rates[name] = system.run_backlog(CREATIONS, UPDATES)["rate"]
    return rates

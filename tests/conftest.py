"""Real servers, each started when the first test asks for it."""

import json
import os
import sys
from collections.abc import Callable, Generator, Iterator
from functools import cache
from pathlib import Path

import pytest

from devstack.kafka import Kafka
from devstack.postgres import Postgres
from devstack.redis import Redis
from devstack.roles import COMMAND, environment
from runtime.settings import PREFIX, Settings
from tests.support.database import Database, create_database, drop_database
from tests.support.deployment import Deployment
from tests.support.forking import ForkServer
from tests.support.inline import InlineSync
from tests.support.pin import Pin
from tests.support.processes import running
from tests.support.released import check_out
from tests.support.webhook import Webhook, running_webhook

pytest_plugins = ["tests.support.faces", "tests.support.plans", "tests.support.registry"]

_LOG_TAIL_LINES = 30


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--slow", action="store_true", help="Run the slow suites, and only them.")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Keep the slow tests with --slow, and all the others without it."""
    kept, left_out = [], []
    for item in items:
        is_slow = item.get_closest_marker("slow") is not None
        (kept if is_slow == config.getoption("slow") else left_out).append(item)
    config.hook.pytest_deselected(items=left_out)
    items[:] = kept


@pytest.fixture(scope="session")
def fork_server() -> Iterator[None]:
    """Let every deployment start its processes by forking, which only works on Linux."""
    if sys.platform == "linux":
        Deployment.fork_server = ForkServer(COMMAND, environment({}), PREFIX)
    yield
    if Deployment.fork_server:
        Deployment.fork_server.close()


@pytest.fixture
def new_interpreters(monkeypatch: pytest.MonkeyPatch, fork_server: None) -> None:
    """Start each process as a user would, for a test that measures memory or how a process ends."""
    monkeypatch.setattr(Deployment, "fork_server", None)


@pytest.fixture(scope="session")
def postgres(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Postgres]:
    with running(Postgres(tmp_path_factory.mktemp("postgres"))) as server:
        yield server


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory: pytest.TempPathFactory, fork_server: None) -> Iterator[Redis]:
    """Run Redis. Every deployment needs it, so this starts the fork server too."""
    with running(Redis(tmp_path_factory.mktemp("redis"))) as server:
        yield server


@pytest.fixture(scope="session")
def kafka(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Kafka]:
    with running(Kafka(tmp_path_factory.mktemp("kafka"))) as server:
        yield server


@pytest.fixture(scope="session")
def released(tmp_path_factory: pytest.TempPathFactory) -> Callable[[str], dict[str, str]]:
    """Return a function that checks a commit out once, and gives the variable that runs its code."""
    return cache(lambda commit: check_out(commit, tmp_path_factory.mktemp(commit)))


@pytest.fixture(autouse=True)
def no_outside_settings(monkeypatch: pytest.MonkeyPatch, tmp_path: Path) -> Iterator[None]:
    """Hide a developer's own settings, which may point at servers that a test must never touch."""
    monkeypatch.chdir(tmp_path)  # Away from the checkout's .env.
    for name in list(os.environ):
        if name.upper().startswith(PREFIX):
            monkeypatch.delenv(name)
    Settings.load.cache_clear()
    yield
    Settings.load.cache_clear()


@pytest.fixture
def database_url(postgres: Postgres) -> Iterator[str]:
    url = create_database(postgres)
    yield url
    drop_database(postgres, url)


@pytest.fixture
def empty_database_url(postgres: Postgres) -> Iterator[str]:
    url = create_database(postgres, migrated=False)
    yield url
    drop_database(postgres, url)


@pytest.fixture
def database(database_url: str, monkeypatch: pytest.MonkeyPatch) -> Iterator[Database]:
    """Return a migrated database, which the product's code in this process uses too."""
    from db.engine import engine

    monkeypatch.setenv(f"{PREFIX}DATABASE_URL", database_url)
    Settings.load.cache_clear()
    database = Database(database_url)
    yield database
    database.close()
    # The test may have changed the variable, which decides whose pool `engine()` returns.
    monkeypatch.setenv(f"{PREFIX}DATABASE_URL", database_url)
    Settings.load.cache_clear()
    engine().dispose()


@pytest.fixture(scope="session")
def deploy(
    tmp_path_factory: pytest.TempPathFactory, postgres: Postgres, redis_server: Redis, kafka: Kafka
) -> Callable[..., Deployment]:
    """Return a function that makes a Deployment on the shared servers, with the given settings."""
    return lambda **settings: Deployment(
        tmp_path_factory.mktemp("roles"), postgres, redis_server, kafka, **settings
    )


@pytest.fixture
def deployment(deploy: Callable[..., Deployment]) -> Iterator[Deployment]:
    with deploy() as deployment:
        yield deployment


@pytest.fixture
def unmigrated(deploy: Callable[..., Deployment]) -> Iterator[Deployment]:
    with deploy(migrated=False) as deployment:
        yield deployment


@pytest.fixture
def webhook() -> Iterator[Webhook]:
    with running_webhook() as server:
        yield server


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(
    item: pytest.Item,
) -> Generator[None, pytest.TestReport, pytest.TestReport]:
    """Show the end of each role's log under a failed test."""
    report = yield
    if report.failed:
        for value in getattr(item, "funcargs", {}).values():
            deployment = getattr(value, "deployment", value)
            for process in deployment.processes if isinstance(deployment, Deployment) else ():
                tail = process.output().splitlines()[-_LOG_TAIL_LINES:]
                report.sections.append((str(process.log), "\n".join(tail)))
    return report


@pytest.fixture
def sync(database: Database) -> InlineSync:
    return InlineSync(database)


@pytest.fixture
def pin(request: pytest.FixtureRequest) -> Pin:
    """Return the shared tables of the test's deployment, or else of its database."""
    if "deployment" in request.fixturenames:
        return Pin(request.getfixturevalue("deployment").db)
    return Pin(request.getfixturevalue("database"))


@pytest.fixture
def export(tmp_path):
    """Return a function that writes its items as JSON Lines. A text is a line as it stands."""

    def write(*items):
        path = tmp_path / "export.jsonl"
        lines = [each if isinstance(each, str) else json.dumps(each) for each in items]
        path.write_text("\n".join(lines) + "\n", encoding="utf-8")
        return path

    return write

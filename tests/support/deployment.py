"""The product on real servers, apart from every other deployment that shares them."""

import itertools
import json
import os
import secrets
import subprocess
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Self

import httpx
import redis
from confluent_kafka import KafkaException, TopicPartition
from confluent_kafka.admin import OffsetSpec

from devstack.kafka import Kafka
from devstack.postgres import Postgres
from devstack.process import start_all
from devstack.records import Record, Sender, read_topic, talent_record
from devstack.redis import Redis
from devstack.roles import COMMAND, Role, environment, variables
from runtime.settings import Topics
from runtime.topics import create_topics
from tests.support.database import Database, create_database, drop_database
from tests.support.forking import ForkServer
from tests.support.replicated import RedisWithSentinels, Sentinel
from tests.support.waiting import wait_for

# The settings of a shell that reaches only PostgreSQL. It cannot send a task, so the sweeper does.
ONLY_THE_DATABASE = {"redis_url": None, "kafka_bootstrap_servers": None}

_redis_numbers = itertools.cycle(range(1, Redis.DATABASES))


class ForkedRole(Role):
    """Starts from the fork server if that can start it, and otherwise as a new interpreter."""

    def _spawn(self) -> None:
        env, server = self._options["env"], Deployment.fork_server
        if not (server and server.can_start(self.command, env)):
            super()._spawn()
            return
        with Path(os.devnull).open("rb") as nothing, self.log.open("ab") as log:
            self._log_start = log.tell()
            self._child = server.start(self.command, env, self.log.parent, (nothing, log, log))


def run_command(
    arguments: Sequence[object], settings: Mapping[str, str], folder: Path, input: str = ""
) -> subprocess.CompletedProcess[str]:
    """Run one of the product's commands in that folder, with only these variables as its settings."""
    command, env = [*COMMAND, *map(str, arguments)], environment(settings)
    if (server := Deployment.fork_server) and server.can_start(command, env):
        return server.run(command, env, folder, input, timeout=300)
    return subprocess.run(
        command,
        input=input,
        env=env,
        cwd=folder,
        capture_output=True,
        encoding="utf-8",
        timeout=300,
    )


class Deployment:
    """Has its own database, Redis database, topics and groups. Use it in a `with` block.

    Settings are keywords everywhere: `retry_base_seconds=0.1`. None takes one away.
    """

    # The test suite sets it. With None, as in the benchmark, each process is a new interpreter.
    fork_server: ForkServer | None = None

    def __init__(
        self,
        folder: Path,
        postgres: Postgres,
        redis_server: Redis,
        kafka: Kafka,
        *,
        migrated: bool = True,
        **settings: object,
    ) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        self.folder = folder
        self.postgres, self.redis_server, self.kafka = postgres, redis_server, kafka
        self.processes: list[Role] = []
        self.cleanup = ExitStack()  # Whatever else must end with the deployment.
        self.db = Database(create_database(postgres, migrated=migrated))
        self._redis_number = next(_redis_numbers)
        redis_url = redis_server.url(self._redis_number)
        self.redis.flushdb()
        if isinstance(redis_server, RedisWithSentinels):
            settings["redis_sentinel_master"] = redis_server.MASTER
            settings["redis_sentinel_password"] = Sentinel.PASSWORD
        tag = secrets.token_hex(4)
        names = {field: f"{tag}.{name}" for field, name in Topics.model_construct()}
        self.topics = Topics.model_construct(None, **names)
        self._admin = kafka.admin()
        create_topics(self._admin, self.topics, self.topics.incoming + self.topics.outgoing)
        self._sender = Sender(kafka.bootstrap_servers)
        self.flower_password = secrets.token_hex(16)
        self.jwt_secret = secrets.token_hex(24)
        self.env = variables(
            database_url=self.db.url,
            redis_url=redis_url,
            kafka_bootstrap_servers=kafka.bootstrap_servers,
            flower_password=self.flower_password,
            jwt_secret=self.jwt_secret,
            **names,
        ) | variables(**settings)

    @property
    def redis(self) -> redis.Redis:
        server = getattr(self.redis_server, "master", self.redis_server)
        return redis.Redis.from_url(server.url(self._redis_number))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for process in self.processes:
            process.kill()
        self.cleanup.close()
        self.db.close()
        del self._sender, self._admin
        # A test that failed in the middle of a fault must not take the next ones with it.
        for server in (self.postgres, self.redis_server, self.kafka):
            server.thaw()
            if not server.running:
                server.start()
        drop_database(self.postgres, self.db.url)

    def start(self, *roles: str, **settings: object) -> list[Role]:
        """Start the roles side by side, and wait until all are ready."""
        processes = self.add(*roles, **settings)
        start_all(processes)
        return processes

    def launch(self, *roles: str, **settings: object) -> list[Role]:
        """Start the roles and do not wait, as when their services are down."""
        return [process.launch() for process in self.add(*roles, **settings)]

    def add(self, *roles: str, **settings: object) -> list[Role]:
        """Add the roles' processes, and do not start them."""
        first = len(self.processes)
        for role in roles:
            log = self.folder / f"{role.split()[0]}-{len(self.processes)}.log"
            log.touch()
            self.processes.append(ForkedRole(role, log, self.env | variables(**settings)))
        return self.processes[first:]

    def process(self, role: str) -> Role:
        """Return the process of that role that was added last."""
        return [process for process in self.processes if process.name == role][-1]

    def cli(
        self, *args: object, input: str = "", **settings: object
    ) -> subprocess.CompletedProcess[str]:
        return run_command(args, self.env | variables(**settings), self.folder, input)

    def answer(self, *args: object) -> Any:
        """Run a command with `--json`, which must succeed, and return what it printed."""
        done = self.cli(*args, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def send(self, *events: Mapping[str, Any]) -> None:
        self._sender.send(talent_record(event, self.topics) for event in events)

    def replace_sender(self) -> None:
        """Start a new producer, which remembers nothing of a topic that was cut back or made anew."""
        self._sender = Sender(self.kafka.bootstrap_servers)

    def send_raw(
        self,
        topic: str,
        key: str | bytes | None,
        value: str | bytes | None,
        headers: Mapping[str, str | bytes | None] | None = None,
    ) -> None:
        raw = value.encode() if isinstance(value, str) else value
        self._sender.send([Record(topic, key, raw, dict(headers or {}))])

    def published(self, topic: str) -> list[Record]:
        """Return every record now on the topic, each with `key`, `headers` and the parsed `body`."""
        return read_topic(self.kafka.bootstrap_servers, topic)

    def ends(self, *topics: str) -> dict[tuple[str, int], int]:
        """Return the end offset of each partition of the topics."""
        places = [TopicPartition(topic, number) for topic in topics for number in range(3)]

        def ask() -> dict[tuple[str, int], int] | None:
            try:
                ends = self._admin.list_offsets(dict.fromkeys(places, OffsetSpec.latest()))
                return {(at.topic, at.partition): end.result().offset for at, end in ends.items()}
            except KafkaException:  # What the client knew of the leaders predates a restart.
                self._admin = self.kafka.admin()
                return None

        return wait_for(ask)

    def metrics(self) -> str:
        """Return the text that the `api` role serves at `/metrics`."""
        return httpx.get(f"{self.process('api').url}/metrics", timeout=60, trust_env=False).text

    def logs(self, role: str | None = None) -> str:
        return "".join(
            process.log.read_text(encoding="utf-8", errors="replace")
            for process in self.processes
            if role in (None, process.name)
        )

    def log_lines(self, role: str | None = None) -> list[dict[str, Any]]:
        """Return the JSON lines of the logs, but for one that is still being written."""
        lines = []
        for line in self.logs(role).split("\n"):
            if line.startswith("{"):
                with suppress(json.JSONDecodeError):
                    lines.append(json.loads(line))
        return lines

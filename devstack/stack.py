"""Runs PostgreSQL, Redis and Kafka together, and creates the database and the topics."""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from devstack.kafka import Kafka
from devstack.postgres import Postgres
from devstack.process import start_all, stop_all
from devstack.redis import Redis
from devstack.roles import variables
from runtime.settings import Topics
from runtime.topics import create_topics

DATABASE = "talent_sync"


class Stack:
    """Runs the servers for the length of a `with` block. Their data stays in `folder`."""

    def __init__(self, folder: Path, ports: Mapping[str, int] | None = None) -> None:
        ports = ports or {}
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.folder = folder
        self.postgres = Postgres(folder, ports.get("postgres"))
        self.redis = Redis(folder, ports.get("redis"))
        self.kafka = Kafka(folder, ports.get("kafka"))
        # Kafka is the slowest to start, so it goes first and the others start meanwhile.
        self.servers = [self.kafka, self.postgres, self.redis]
        self.topics = Topics.model_construct()

    @property
    def env(self) -> dict[str, str]:
        """Return the settings for these servers. Defaults are included, to override any .env."""
        return variables(
            database_url=self.postgres.url(DATABASE),
            news_database_url=self.postgres.url(DATABASE),
            redis_url=self.redis.url(),
            kafka_bootstrap_servers=self.kafka.bootstrap_servers,
            kafka_options={},
            **self.topics.model_dump(),
        )

    def __enter__(self) -> Self:
        try:
            start_all(self.servers)
            self.postgres.create_database(DATABASE)
            names = self.topics.incoming + self.topics.outgoing
            create_topics(self.kafka.admin(), self.topics, names)
        except BaseException:
            stop_all(self.servers, seconds=2)
            raise
        return self

    def __exit__(self, *_: object) -> None:
        stop_all(self.servers)

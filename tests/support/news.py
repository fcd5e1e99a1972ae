"""The news context on a real database, handed its batches without a broker."""

import itertools
import json
from collections.abc import Mapping
from typing import Any
from uuid import UUID

import pytest
from confluent_kafka import Message

from consumer.polling import Fetched
from db import counters
from db.engine import engine, transaction
from news.subscriber import store
from runtime.settings import Topics
from talent_sync_client.news import Post, Signature, signatures
from tests.support.database import Database
from tests.support.news_messages import COMPANY, USER, Body, encode, is_about_a_company


class News:
    def __init__(self, database: Database, output: pytest.CaptureFixture[str]) -> None:
        self.db = database
        self._output = output
        self._lines: list[dict[str, Any]] = []
        self._offsets = itertools.count()

    def message(self, body: Body | bytes | None, **headers: bytes | None) -> Message:
        """Return a message at the next offset. Bare bytes go on the users topic."""
        topics = Topics.load()
        for_companies = isinstance(body, dict) and is_about_a_company(body)
        return Message(
            topic=topics.pin_companies_topic if for_companies else topics.pin_users_topic,
            partition=0,
            offset=next(self._offsets),
            value=encode(body) if isinstance(body, dict) else body,
            headers=list(headers.items()),
        )

    def batch(self, *items: Message | Body | bytes | None) -> Fetched:
        messages = [item if isinstance(item, Message) else self.message(item) for item in items]
        return Fetched(messages, burst=False)

    def receive(self, *items: Message | Body | bytes | None) -> None:
        """Store them as one batch."""
        with transaction() as connection:
            after_commit = store(connection, self.batch(*items))
        after_commit()

    def author(self, id: UUID = USER) -> dict[str, Any]:
        return self.db.one("SELECT * FROM news.author_replicas WHERE id = :id", id=id) or {}

    def company(self, id: UUID = COMPANY) -> dict[str, Any]:
        return self.db.one("SELECT * FROM news.company_replicas WHERE id = :id", id=id) or {}

    def rejections(self) -> list[dict[str, Any]]:
        return self.db.rows('SELECT * FROM news.rejected_messages ORDER BY "offset"')

    def counted(self, metric: str) -> dict[str, int]:
        """Return a counter by label: `counted("stale")` reads news_replica_stale_total."""
        with engine().connect() as connection:
            totals = counters.totals(connection).items()
        return {label: n for (name, label), n in totals if name == f"news_replica_{metric}_total"}

    def logged(self) -> list[dict[str, Any]]:
        self._lines += map(json.loads, self._output.readouterr().err.splitlines())
        return self._lines

    def signature(self, author: UUID = USER, company: UUID | None = COMPANY) -> Signature:
        with engine().connect() as connection:
            return signatures(connection, [Post(author, company)])[0]


def has(row: Mapping[str, object], **expected: object) -> bool:
    """Assert that the row has these values, and show the difference if it has not."""
    found = {name: row.get(name, "absent") for name in expected}
    assert found == expected, f"{found} is not {expected}"
    return True


def everything_stored(database: Database) -> str:
    """Return every row of every news table, as text."""
    tables = database.rows("SELECT tablename FROM pg_tables WHERE schemaname = 'news'")
    return str([database.rows(f"SELECT * FROM news.{row['tablename']}") for row in tables])

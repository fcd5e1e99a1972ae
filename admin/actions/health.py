"""What operators see of news when it has a database of its own, which may be down by itself."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

from sqlalchemy import Connection

from db import counters, incidents, positions
from db.counters import Series
from db.engine import has_news_database, own_connection, transaction
from db.errors import Refused
from db.incidents import Kind
from db.reports import overview
from db.reports.overview import RoleHealth
from runtime import metrics
from runtime.errors import Outage

Key = TypeVar("Key")
Value = TypeVar("Value")


@dataclass(frozen=True)
class Health:
    """The part of `status` and `/metrics` that each database keeps for its own roles."""

    roles: dict[str, RoleHealth]
    incidents: dict[Kind, int]
    totals: dict[Series, int]
    positions: dict[str, int]
    sees_news: bool = True


@contextmanager
def news_transaction() -> Iterator[Connection]:
    """On a new connection, which has a timeout: a pooled one would hang on a frozen server."""
    with own_connection(news=True) as connection, transaction(connection):
        yield connection


def health(connection: Connection) -> Health:
    """Of the whole deployment. `connection` is the identity database's."""
    ours = _read(connection, news=False)
    if not has_news_database():
        return ours
    try:
        with news_transaction() as other:
            news = _read(other, news=True)
    except (Outage, Refused) as outage:
        role = RoleHealth("news", 0, 0, None, f"its database: {outage}")
        news = Health({"news": role}, {}, {}, {}, sees_news=False)
    return Health(
        _joined(ours.roles, news.roles, lambda role: role == "news"),
        dict(Counter(ours.incidents) + Counter(news.incidents)),
        _joined(ours.totals, news.totals, lambda series: metrics.is_of_news(series[0])),
        _joined(ours.positions, news.positions, lambda role: role == "news"),
        news.sees_news,
    )


def _joined(
    ours: dict[Key, Value], news: dict[Key, Value], is_of_news: Callable[[Key], bool]
) -> dict[Key, Value]:
    """What news left in the identity database before it moved does not count."""
    joined = {key: value for key, value in ours.items() if not is_of_news(key)}
    return joined | {key: value for key, value in news.items() if is_of_news(key)}


def _read(connection: Connection, news: bool) -> Health:
    read = {
        role: sum(each.next_offset for each in positions.read(connection, role).values())
        for role in ("bridge", "news")
    }
    return Health(
        overview.roles(connection),
        incidents.counts(connection, news),
        counters.totals(connection),
        read,
    )

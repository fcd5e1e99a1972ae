"""Reads the health of both databases. News may have its own, which can be down by itself."""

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
    """Holds the part of `status` and `/metrics` that each database keeps for its own roles."""

    roles: dict[str, RoleHealth]
    incidents: dict[Kind, int]
    totals: dict[Series, int]
    positions: dict[str, int]
    sees_news: bool = True


@contextmanager
def news_transaction() -> Iterator[Connection]:
    """Open a transaction on a new connection, which has a timeout. A pooled one hangs on a frozen server."""
    with own_connection(news=True) as connection, transaction(connection):
        yield connection


def health(connection: Connection) -> Health:
    """Return the health of the whole deployment. `connection` leads to the identity database."""
    identity = _read(connection, news=False)
    if not has_news_database():
        return identity
    try:
        with news_transaction() as other:
            news = _read(other, news=True)
    except (Outage, Refused) as outage:
        role = RoleHealth("news", 0, 0, None, f"its database: {outage}")
        news = Health({"news": role}, {}, {}, {}, sees_news=False)
    return Health(
        _merge(identity.roles, news.roles, lambda role: role == "news"),
        dict(Counter(identity.incidents) + Counter(news.incidents)),
        _merge(identity.totals, news.totals, lambda series: metrics.is_of_news(series[0])),
        _merge(identity.positions, news.positions, lambda role: role == "news"),
        news.sees_news,
    )


def _merge(
    identity: dict[Key, Value], news: dict[Key, Value], is_of_news: Callable[[Key], bool]
) -> dict[Key, Value]:
    """Take each key from the database that owns it, ignoring what news left behind before it moved."""
    joined = {key: value for key, value in identity.items() if not is_of_news(key)}
    return joined | {key: value for key, value in news.items() if is_of_news(key)}


def _read(connection: Connection, news: bool) -> Health:
    offsets = {
        role: sum(each.next_offset for each in positions.read(connection, role).values())
        for role in ("bridge", "news")
    }
    open_incidents = incidents.counts(connection, news)
    return Health(overview.roles(connection), open_incidents, counters.totals(connection), offsets)

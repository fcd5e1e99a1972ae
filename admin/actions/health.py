"""What operators see of news when it has a database of its own, which may be down by itself."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sqlalchemy import Connection

from db import counters, incidents, positions
from db.counters import Series
from db.engine import has_news_database, own_connection, transaction
from db.errors import Refused
from db.incidents import Kind
from db.reports import overview
from db.reports.overview import RoleHealth
from runtime.errors import Outage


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
        news = Health(
            {"news": RoleHealth("news", 0, 0, None, f"its database: {outage}")}, {}, {}, {}, False
        )
    # What news left in the identity database before it moved does not count.
    return Health(
        {
            name: role
            for each in (ours, news)
            for name, role in each.roles.items()
            if (name == "news") == (each is news)
        },
        {
            kind: ours.incidents.get(kind, 0) + news.incidents.get(kind, 0)
            for kind in ours.incidents | news.incidents
        },
        {
            key: n
            for each in (ours, news)
            for key, n in each.totals.items()
            if key[0].startswith("news_") == (each is news)
        },
        {"bridge": ours.positions["bridge"]}
        | {name: n for name, n in news.positions.items() if name == "news"},
        news.sees_news,
    )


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

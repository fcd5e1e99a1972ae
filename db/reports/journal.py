"""Reads the journal, from the history and from `sync.journal`. `db.journal` says what is in each."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from sqlalchemy import Connection

from db.bulk import as_array, load, run
from db.journal import ORDINARY
from db.listing import Listing, where
from db.tables.sync import EFFECTS, FORGETTABLE, NOTABLE
from domain.changes import Effect
from domain.entities import SYSTEM
from domain.events import AggregateType

# The microsecond, the entry's id and the line's id, which together give the order.
CURSOR_PATTERN = "^[0-9]{1,17}(-[0-9]{1,18}){2}$"


@dataclass(frozen=True)
class Change:
    """One line of the journal. It has the names of fields and roles, and no personal data.

    `actor` is `system`, or the operator who caused it. `source` is `kafka`, or that operator's action.
    """

    aggregate_type: AggregateType
    external_id: UUID
    applied_at: datetime
    occurred_at: datetime | None  # The event's OccurredAt, or with no event `applied_at`.
    event_id: UUID | None
    actor: str
    source: str
    effects: list[Effect]
    fields: list[str]
    granted: list[str]
    revoked: list[str]
    id: str  # Its place in the journal, which serves as a cursor.


_OF_HISTORY = f"""
    SELECT finished_at AS at, id AS entry_id, 0 AS line, aggregate_type, aggregate_id, changes, event,
        event_id, occurred_at, NULL AS actor, NULL AS action, position,
        authority IN ('correction', 'accepted') AS handed_back
    FROM sync.history WHERE {ORDINARY} AND CAST(changes AS text) <> '{{}}'
"""
_OF_JOURNAL = """
    SELECT at, coalesce(entry_id, 0), id, aggregate_type, aggregate_id, changes, CAST(NULL AS json),
        event_id, occurred_at, actor, action, position, handed_back
    FROM sync.journal WHERE true
"""
_LINES = """
    lines (at, entry_id, line, aggregate_type, aggregate_id, changes, event, event_id, occurred_at,
        actor, action, position, handed_back)
"""
# An import's positions begin with its run, as in "import 5f3a9c01, line 7".
_RUN = "CASE WHEN position ~ '^(import|repair) ' THEN rtrim(split_part(position, ' ', 2), ',') END"
# The operator's request that brought the event. The task's transaction may have begun just before it.
_REQUEST = f"""
    SELECT actor, action FROM sync.audit WHERE (handed_back OR {_RUN} IS NOT NULL) AND details @> ANY(ARRAY[
        jsonb_build_object('run', {_RUN}),
        CASE WHEN handed_back THEN jsonb_build_object('dead_letters', ARRAY[entry_id]) END,
        CASE WHEN handed_back THEN jsonb_build_object('successors', ARRAY[entry_id]) END
    ]) AND action NOT IN ('reveal', 'discard') AND audit.at <= lines.at + interval '1 second'
    ORDER BY id + 0 DESC LIMIT 1
"""
_LISTS = ", ".join(
    f"coalesce(changes->'{name}', '[]') AS {name}"
    for name in ("effects", "fields", "granted", "revoked")
)
_HAS_EFFECT = """strpos({}, '"' || :effect || '"') > 0""".format


class _Part(NamedTuple):
    """A query that an index gives in the order of time. It runs once for each row of `groups`."""

    query: str
    groups: str = "SELECT"


def _with_effect(query: str, indexed: str) -> _Part:
    """Return the query for each stored list of effects that has the wanted one.

    There are only a few such lists, and the index of the `indexed` rows leads from each to the next.
    So a rare effect is found without reading the changes that lack it.
    """
    lists = f"""
        WITH RECURSIVE lists (effects) AS (
            SELECT '' UNION ALL SELECT (
                SELECT {EFFECTS} FROM {indexed} AND {EFFECTS} > lists.effects ORDER BY 1 LIMIT 1
            ) FROM lists WHERE effects IS NOT NULL
        ) SELECT effects FROM lists WHERE {_HAS_EFFECT("effects")}
    """
    return _Part(f"{query} AND {EFFECTS} = groups.effects", lists)


def _union(parts: Collection[_Part], rest: str) -> str:
    """Join the parts. `rest` has further conditions, and may have an order and a limit for each part."""
    return " UNION ALL ".join(
        f"""SELECT part.* FROM ({groups}) groups,
            LATERAL (SELECT * FROM ({query}) {_LINES} WHERE {rest}) part"""
        for query, groups in parts
    )


@dataclass(frozen=True)
class _Journal(Listing[Change]):
    parts: Collection[_Part] = ()
    chosen: str = "true"

    def rows(self, connection: Connection, cursor: Any, limit: int) -> list[Change]:
        beyond, way = ("<", "DESC") if self.newest_first else (">", "")
        order = f"ORDER BY at {way}, entry_id {way}, line {way}"
        at = "timestamptz 'epoch' + CAST(:micros || ' microseconds' AS interval)"
        rest = f"AND at {beyond}= {at} AND (at, entry_id, line) {beyond} ({at}, :entry, :line)"
        heads = _union(self.parts, f"{self.chosen} {rest if cursor else ''} {order} LIMIT :limit")
        query = f"""
            SELECT aggregate_type, aggregate_id AS external_id, at AS applied_at, {_LISTS},
                coalesce(occurred_at, CAST(event->>'occurred_at' AS timestamptz),
                    CASE WHEN entry_id = 0 THEN at END) AS occurred_at,
                coalesce(event_id, CAST(event->>'id' AS uuid)) AS event_id,
                coalesce(lines.actor, request.actor, '{SYSTEM}') AS actor,
                coalesce(lines.action, request.action, 'kafka') AS source,
                concat_ws('-', CAST(extract(epoch FROM at) * 1000000 AS bigint), entry_id, line) AS id
            FROM ({heads} {order} LIMIT :limit) lines
            LEFT JOIN LATERAL ({_REQUEST}) request ON true {order}
        """
        place = dict(zip(("micros", "entry", "line"), (cursor or "--").split("-"), strict=True))
        # Without statistics, the planner would sort the whole history to take one page.
        run(connection, "SET LOCAL enable_sort = off")
        run(connection, "SET LOCAL enable_bitmapscan = on")  # For the audit trail's GIN index.
        return load(connection, Change, query, limit=limit, **place, **self.values)


def changes(
    since: datetime | None,
    until: datetime | None,
    effect: Effect | None,
    about: Collection[UUID],
    newest_first: bool,
) -> Listing[Change]:
    """List the changes that applied from `since` to `until`, and meet the other conditions that are given."""
    chosen = {"at >= :since": since, "at <= :until": until, _HAS_EFFECT(EFFECTS): effect}
    journal = _with_effect(_OF_JOURNAL, "sync.journal WHERE true") if effect else _Part(_OF_JOURNAL)
    if about:  # The subqueries keep the planner from walking the whole time for one user.
        own = "aggregate_id = ANY(:about) OFFSET 0"
        parts = [_Part(f"{each} AND {own}") for each in (_OF_HISTORY, _OF_JOURNAL)]
    elif effect in (None, "created", "roles_granted"):
        ages = ("event IS NOT NULL", FORGETTABLE)
        parts = [*(_Part(f"{_OF_HISTORY} AND {each}") for each in ages), journal]
    else:
        notable = _with_effect(f"{_OF_HISTORY} AND {NOTABLE}", f"sync.history WHERE {NOTABLE}")
        parts = [notable, journal]
    values = {"since": since, "until": until, "effect": effect, "about": as_array(about)}
    query = _union(parts, f"{where(chosen)} OFFSET 0")
    return _Journal(Change, query, values, newest_first, parts=parts, chosen=where(chosen))

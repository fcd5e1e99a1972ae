"""Lists incidents, and says whom each is about."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, get_args

from sqlalchemy import Connection

from admin.actions import audit, people
from admin.actions.health import news_transaction
from admin.actions.people import PEOPLE_LISTED, Person
from admin.actions.refusals import NotFound, checked_choice, is_possible_id
from db import aggregates, entities, incidents
from db.audit import AuditEntry
from db.engine import has_news_database, transaction
from db.incidents import Incident, Kind
from db.listing import Listing
from db.reports import mass_change
from domain.changes import Effect
from domain.entries import Entry
from domain.events import AGGREGATE_TYPES, NIL, Aggregate
from domain.safeguards.accepting import accepted_entry
from domain.status import AggregateState
from runtime.errors import Outage
from runtime.logs import log


@dataclass(frozen=True)
class IncidentStory(Incident):
    """An incident with its people. An open MASS_CHANGE also says when it began, and counts them by effect."""

    people: list[Person] = field(default_factory=list)  # Up to 1,000.
    began_at: datetime | None = None
    by_effect: dict[Effect, int] = field(default_factory=dict)


class Dispute(NamedTuple):
    """A contradiction as it stands now. Talent may have spoken again since its incident opened."""

    aggregate: Aggregate
    state: AggregateState
    entry: Entry | None  # What an accept would apply.

    @property
    def last_word(self) -> str:
        if self.entry is None:
            return "Nothing differs any more."
        event, matters = self.entry.event, " and ".join(self.state.disputed)
        kind = "a snapshot" if event.is_snapshot else event.kind
        when = f" of {event.occurred_at:%Y-%m-%d %H:%M:%S %Z}" if event.occurred_at else ""
        return (
            f"Talent's last word is now {kind}, Version {event.version} (event {event.id}{when}). "
            f"It differs in {matters} from PIN's Version {self.state.version}."
        )


@dataclass(frozen=True)
class _OfBothDatabases(Listing[IncidentStory]):
    of_news: Listing[Incident] | None = None

    def rows(self, connection: Connection, cursor: Any, limit: int) -> list[Any]:
        found = super().rows(connection, cursor, limit)
        if self.of_news:
            try:
                with news_transaction() as other:
                    found += self.of_news.rows(other, cursor, limit)
            except Outage as outage:  # `status` reports it.
                log.warning("the incidents of news are left out", cause=str(outage))
        return sorted(found, key=lambda each: each.id, reverse=self.newest_first)[:limit]

    def count(self) -> int:
        return sum(1 for _ in replace(self, describe=None)) if self.of_news else super().count()


def listed(
    kind: str | None = None, closed: bool = False, most_people: int = PEOPLE_LISTED
) -> Listing[IncidentStory]:
    """List the open incidents, oldest first, or the closed ones, newest first."""
    only = checked_choice(kind, get_args(Kind), "kind")
    own, of_news = (incidents.listed(only, closed, news) for news in (False, True))
    other = of_news if has_news_database() else None
    describe = partial(_describe, most_people=most_people)
    return _OfBothDatabases(
        own.row, own.query, own.values, closed, describe=describe, of_news=other
    )


def is_of_news(incident_id: int) -> bool:
    return has_news_database() and incident_id >= incidents.FIRST_NEWS_ID


def by_ids(connection: Connection, ids: Sequence[int]) -> list[Incident]:
    """Return those of the incidents that exist, open or closed, from whichever database has them."""
    ids = list(filter(is_possible_id, ids))
    found = incidents.by_ids(connection, [each for each in ids if not is_of_news(each)])
    if of_news := list(filter(is_of_news, ids)):
        with news_transaction() as other:
            found += incidents.by_ids(other, of_news)
    return found


def disputes(
    connection: Connection, found: list[Incident], lock: bool = False
) -> dict[int, Dispute]:
    """Return the dispute behind each open contradiction, by the incident's id."""
    found = [each for each in found if each.kind == "CONTRADICTION" and not each.closed_at]
    by_id, load = {}, aggregates.lock if lock else aggregates.read
    for kind in AGGREGATE_TYPES if found else ():
        ids = {each.external_id or NIL: each.id for each in found if each.aggregate_type == kind}
        states, rows = load(connection, kind, ids), entities.of_type(kind).read(connection, ids)
        for key, state in states.items():
            entry = accepted_entry((kind, key), state, rows.get(key))
            by_id[ids[key]] = Dispute((kind, key), state, entry)
    return by_id


def story(incident_id: int) -> tuple[IncidentStory, list[AuditEntry]]:
    """Return one incident, and what operators did about it. `in_mass_change` lists a mass change's people."""
    with transaction() as connection:
        if not (found := _describe(connection, by_ids(connection, [incident_id]), most_people=0)):
            raise NotFound(f"no incident has the id {incident_id}")
    return found[0], audit.containing({"incidents": [incident_id]})


def in_mass_change(effect: str | None = None) -> Listing[Person]:
    """List everyone in the open mass change, or those with one effect."""
    found: Listing[Any] = mass_change.counted(checked_choice(effect, get_args(Effect), "effect"))
    return replace(found, describe=_as_people)


def _as_people(connection: Connection, rows: list[mass_change.Counted]) -> list[Person]:
    found = [Person(each.aggregate_type, each.id, each.effects) for each in rows]
    return people.named(connection, found)


def subject_of(it: Incident) -> list[Person]:
    return [Person(it.aggregate_type or "User", it.external_id)] if it.external_id else []


def _describe(
    connection: Connection, found: list[Incident], most_people: int
) -> list[IncidentStory]:
    subjects = people.named(connection, [one for each in found for one in subject_of(each)])
    named, stories = {each.external_id: each for each in subjects}, []
    words = {key: each.last_word for key, each in disputes(connection, found).items()}
    for each in found:
        own = [replace(named[one.external_id], note=words.get(each.id)) for one in subject_of(each)]
        story = IncidentStory(**vars(each), people=own)
        if each.kind == "MASS_CHANGE" and not each.closed_at:
            if most_people:
                own = in_mass_change().read(connection, None, most_people).items
            began_at, counts = mass_change.began_at(connection), mass_change.counts(connection)
            story = replace(story, people=own, began_at=began_at, by_effect=counts)
        stories.append(story)
    return stories

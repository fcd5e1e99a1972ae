"""Loads what the rules need to preview entries. It writes nothing and locks nothing."""

from collections.abc import Container, Iterator, Mapping, Sequence
from itertools import count
from typing import Any
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from db import mass_change, replicas, roles, set_aside
from db.reports import dlq
from domain.changes import Effect
from domain.companies import CompanyReplica
from domain.entities import SYNC_SOURCE
from domain.entries import Entry, by_aggregate
from domain.events import AggregateType, Code
from domain.preview import Trial
from domain.safeguards.mass_change import ChangeCount
from domain.status import AggregateState
from domain.users import RelatedRows, UserReplica, number_in_use
from runtime.settings import Work

Effects = tuple[Effect, ...]
_NEW = AggregateState()


class Preview:
    """Previews any number of batches as one change, so that each sees what the earlier ones did.

    Add the tenants first, and all of an aggregate's entries in one batch. Give each entry as it would be
    stored: pending, replayed or discarded.
    """

    def __init__(self) -> None:
        self._companies: set[UUID] = set()
        self._related = RelatedRows(self._companies)
        self._released: set[str] = set()  # Numbers whose stored holder has let them go.
        self._waiting: dict[UUID, Trial] = {}
        self._awaited: set[str | None] = set()  # What those users wait for.
        self._count: ChangeCount | None = None
        self._established: set[UUID] = set()
        self._ids = count(2**62)  # New entries arrive after every stored one.

    def add(
        self,
        connection: Connection,
        kind: AggregateType,
        entries: Mapping[UUID, Sequence[Entry]],
        rows: Mapping[UUID, Any],
        states: Mapping[UUID, AggregateState],
    ) -> dict[UUID, Effects]:
        """Return the aggregates' effects. Users who wait for another user come from `finish` instead."""
        flagged = [key for key in entries if states.get(key, _NEW).has_set_aside]
        given = [each.id for key in flagged for each in entries[key]]
        with_others = dlq.with_other_entries(connection, flagged, given)
        aside = by_aggregate(set_aside.of_aggregates(connection, kind, with_others))
        involved = {
            key: [each for each in (*own, *aside.get(key, ())) if each.is_open]
            for key, own in entries.items()
        }
        made: dict[UUID, Any] = {
            key: UserReplica(rows.get(key), states.get(key, _NEW), self._related)
            if kind == "User"
            else CompanyReplica(rows.get(key), states.get(key, _NEW), set())
            for key in entries
        }
        if kind == "User":
            at_risk = self._load_related(connection, made, involved)
        else:
            at_risk = [key for key, each in made.items() if each.may_lose_access(involved[key])]
        # An approved change has been counted already, when it was held.
        counted = [
            key for key in at_risk if not all(e.approved and e.is_held for e in involved[key])
        ]
        if counted and (limit := Work.load().mass_change_limit):
            self._count = self._count or mass_change.peek_count(connection, limit)
            self._established |= mass_change.established_among(connection, kind, counted)
            self._count.established = self._established

        found = {}
        for key, own in entries.items():
            trial = Trial(made[key], aside.get(key, ()))
            self._judge(trial, [e if e.id else replace(e, id=next(self._ids)) for e in own])
            if kind == "Tenant" and (row := trial.replica.row) and row.sync_source == SYNC_SOURCE:
                self._companies.add(key)
            if trial.waiting:
                self._waiting[key] = trial
                self._awaited.update(each.waits_for for each in trial.waiting)
            else:
                found[key] = trial.effects
        return found

    def forget_numbers_but(self, wanted: Container[str]) -> None:
        """Save memory by forgetting who holds the numbers that no later batch can want."""
        holders = self._related.holders
        self._related.holders = {
            number: holder
            for number, holder in holders.items()
            if number in wanted or number in self._awaited
        }

    def finish(self) -> Iterator[tuple[UUID, Effects]]:
        """Wake the users who wait for a number or are held, and yield their effects."""
        waiting = [each for trial in self._waiting.values() for each in trial.waiting]
        claimed = {each.holder_id for each in waiting if each.holder_id}
        self._related.claimed = {*self._related.claimed, *claimed}
        for code in (Code.HELD, Code.PHONE_CONFLICT):  # A claim makes a held user release a number.
            for trial in self._waiting.values():
                if woken := [each for each in trial.waiting if each.code == code]:
                    self._judge(trial, woken)
        woken_users, self._waiting = self._waiting, {}
        return ((key, trial.effects) for key, trial in woken_users.items())

    def _judge(self, trial: Trial, entries: Sequence[Entry]) -> None:
        replica = trial.replica
        trial.judge(entries, self._count)
        if isinstance(replica, UserReplica) and replica.freed:
            for number in set(replica.freed) - {number_in_use(replica.row)}:
                self._related.holders.pop(number, None)
                self._released.add(number)
            replica.freed.clear()

    def _load_related(
        self, connection: Connection, users: Mapping[UUID, UserReplica], entries: replicas.Entries
    ) -> list[UUID]:
        """Load what the entries need and no earlier batch has changed. Return the users at risk."""
        needs = replicas.needs_of(users, entries)
        companies, numbers = needs.companies - self._companies, needs.numbers - self._released
        stored = replicas.related_rows(connection, companies, numbers, needs.holdable)
        self._companies.update(stored.companies)
        self._related.holders.update(stored.holders)
        self._related.claimed = {*self._related.claimed, *stored.claimed}
        for key, live in roles.live(connection, needs.losing_roles).items():
            users[key].roles = live
        return needs.at_risk

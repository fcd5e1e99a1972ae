"""One aggregate under the pure rules, with no database."""

import itertools
from uuid import UUID

from msgspec.structs import replace

from domain.companies import CompanyReplica
from domain.decide import decide
from domain.entities import Holder
from domain.inbox import Entry, Retries
from domain.status import StatusVersions
from domain.users import Surroundings, UserReplica
from domain.wire.reader import Reader
from tests.support.builders import COMPANY, INVESTOR, OTHER_COMPANY, OTHER_USER
from tests.support.inline import record

RETRIES = Retries(base_seconds=1, max_seconds=300, attempts=13, jitter=1)


class Aggregate:
    def __init__(self, replica):
        self.replica, self.aside, self._ids = replica, {}, itertools.count()

    @property
    def row(self):
        return self.replica.row

    def gets(self, *events, source="kafka"):
        """Decide these new events together, and return how each ended."""
        entries = [
            Entry(Reader().read(record(event, key=self.key)), source, id=next(self._ids))
            for event in events
        ]
        return self._decide(entries)

    def retries(self):
        return self._decide(list(self.aside.values()))

    def pin_sets(self, **columns):
        self.replica.row = replace(self.row, **columns)

    def published(self):
        """The messages since the last call, as (type without its suffix, Version)."""
        messages, self.replica.messages = self.replica.messages, []
        return [
            (each.event_type.removesuffix("KafkaEvent"), each.payload.version) for each in messages
        ]

    @property
    def key(self):
        return self.row and str(self.row.id)

    def _decide(self, entries):
        ends = []
        for outcome in decide(self.replica, entries, list(self.aside.values()), RETRIES):
            self.aside.pop(outcome.entry.id, None)
            if outcome.entry.is_open:
                self.aside[outcome.entry.id] = outcome.entry
                ends.append(outcome.entry.code.name)
            else:
                ends.append(outcome.reason or outcome.action)
        return ends


def a_company(*events, taken_slugs=()):
    company = Aggregate(CompanyReplica(None, StatusVersions(), set(taken_slugs)))
    company.gets(*events)
    company.published()
    return company


def a_user(*events, investor_has=None, colleague_has=None):
    holders = {
        investor_has: Holder(UUID(INVESTOR), investor_has, from_talent=False),
        colleague_has: Holder(UUID(OTHER_USER), colleague_has, from_talent=True),
    }
    around = Surroundings({UUID(COMPANY), UUID(OTHER_COMPANY)}, holders)
    user = Aggregate(UserReplica(None, StatusVersions(), [], around))
    user.gets(*events)
    user.published()
    return user

"""One aggregate under the pure rules, with no database."""

import itertools
import json
from uuid import UUID

from msgspec.structs import replace

from bridge import intake
from domain.companies import CompanyReplica
from domain.decide import decide
from domain.entities import Holder
from domain.entries import Retries
from domain.status import AggregateState
from domain.users import RelatedRows, UserReplica
from runtime.settings import Reading
from tests.support.builders import COMPANY, INVESTOR, OTHER_COMPANY, OTHER_USER, USER
from tests.support.inline import SOURCES, record

RETRIES = Retries(base_seconds=1, max_seconds=300, attempts=13, jitter=1)


class Aggregate:
    def __init__(self, replica):
        self.replica, self.aside, self._ids = replica, {}, itertools.count()

    @property
    def row(self):
        return self.replica.row

    def gets(self, *events, source="kafka"):
        """Decide these new events together, and return how each ended."""
        read = intake.reader(Reading.model_construct())
        arrivals = [read(record(event, key=self.key), *SOURCES[source]) for event in events]
        entries = [replace(each.entry, id=next(self._ids)) for each in arrivals]
        return self._decide(entries)

    def retries(self):
        return self._decide(list(self.aside.values()))

    def pin_sets(self, **columns):
        self.replica.row = replace(self.row, **columns)

    def published(self):
        """Return the messages since the last call, as (type without its suffix, Version)."""
        messages, self.replica.messages = self.replica.messages, []
        return [
            (each.event_type.removesuffix("KafkaEvent"), json.loads(each.payload)["Version"])
            for each in messages
        ]

    @property
    def key(self):
        return str(self.row.id) if self.row else USER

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
    company = Aggregate(CompanyReplica(None, AggregateState(), set(taken_slugs)))
    company.gets(*events)
    company.published()
    return company


def a_user(*events, investor_has=None, colleague_has=None):
    holders = {
        investor_has: Holder(UUID(INVESTOR), investor_has, from_talent=False),
        colleague_has: Holder(UUID(OTHER_USER), colleague_has, from_talent=True),
    }
    around = RelatedRows({UUID(COMPANY), UUID(OTHER_COMPANY)}, holders)
    user = Aggregate(UserReplica(None, AggregateState(), around))
    user.gets(*events)
    user.published()
    return user

"""One aggregate under the pure rules, with no database."""

import itertools
from uuid import UUID

from msgspec.structs import replace

from domain.companies import CompanyReplica
from domain.decide import Entry, SetAside, decide
from domain.entities import Holder
from domain.reader import Reader
from domain.status import Marks
from domain.users import Surroundings, UserReplica
from tests.support.builders import COMPANY, INVESTOR, OTHER_COMPANY, OTHER_USER
from tests.support.inline import record


class Aggregate:
    def __init__(self, replica):
        self.replica, self.aside, self._ids = replica, {}, itertools.count()

    @property
    def row(self):
        return self.replica.row

    def gets(self, *events, source="kafka"):
        """Decide these new events together, and return how each ended."""
        entries = [
            Entry(next(self._ids), Reader().read(record(event, key=self.key)), source)
            for event in events
        ]
        return self._decide([*self.aside.values(), *entries])

    def retries(self):
        return self._decide([replace(entry, due=True) for entry in self.aside.values()])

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
        for outcome in decide(self.replica, entries):
            self.aside.pop(outcome.entry.id, None)
            if isinstance(outcome, SetAside):
                code, state = (
                    outcome.obstacle.code,
                    "waiting" if outcome.obstacle.retried else "dead",
                )
                self.aside[outcome.entry.id] = replace(
                    outcome.entry, code=code, state=state, due=False
                )
                ends.append(code.name)
            else:
                ends.append(outcome.reason or outcome.action)
        return ends


def a_company(*events, taken_slugs=()):
    company = Aggregate(CompanyReplica(None, Marks(), set(taken_slugs)))
    company.gets(*events)
    company.published()
    return company


def a_user(*events, investor_has=None, colleague_has=None):
    holders = {
        investor_has: Holder(UUID(INVESTOR), investor_has, from_talent=False),
        colleague_has: Holder(UUID(OTHER_USER), colleague_has, from_talent=True),
    }
    around = Surroundings({UUID(COMPANY), UUID(OTHER_COMPANY)}, holders)
    user = Aggregate(UserReplica(None, Marks(), [], around))
    user.gets(*events)
    user.published()
    return user

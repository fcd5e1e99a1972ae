"""Phone conflicts: both accounts side by side, and taking the number from PIN's own user."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from admin.actions import audit, resolving
from admin.actions.dead_letters import not_open, one
from admin.actions.masking import shown
from admin.actions.paging import Page, page
from admin.actions.refusals import NotNow, required_reason
from db import inbox, outbox, sync_states, users
from db.engine import transaction
from db.entities import USERS
from db.errors import Locked
from db.reports import dlq
from db.reports.dlq import DeadLetter, Filter
from domain.entities import SYNC_SOURCE, User
from domain.events import Aggregate, Code
from domain.inbox import Entry, Outcome, replay
from domain.outgoing import message, user_upserted
from domain.status import ARCHIVED
from worker import queues

LOADED_AT_ONCE = 50  # Masked, a conflict is small. Its event need not be.


@dataclass(frozen=True)
class Conflict:
    """`id` is the dead letter's. `claimant` is Talent's snapshot, and `holder` is a row of PIN's."""

    id: int
    since: datetime
    ticket_id: UUID | None
    claimant: dict[str, Any]
    holder: dict[str, Any] | None
    obstacle: str | None  # Why the number cannot be taken, if it cannot.


@dataclass(frozen=True)
class Taken:
    dead_letter_id: int
    user_id: UUID
    holder_user_id: UUID


def listed(cursor: int | None, limit: int) -> Page[Conflict]:
    chosen = Filter(code=Code.PHONE_CONFLICT)
    with transaction() as connection:
        found = page(lambda most: dlq.listed(connection, chosen, cursor, most), limit)
        return Page(describe(connection, found.items, revealed=False), found.next_cursor)


def describe(connection: Connection, conflicts: list[DeadLetter], revealed: bool) -> list[Conflict]:
    described = []
    for start in range(0, len(conflicts), LOADED_AT_ONCE):
        since = {each.id: each.dead_at for each in conflicts[start : start + LOADED_AT_ONCE]}
        letters = inbox.dead_letters(connection, since)
        rows = USERS.read(connection, {each.holder_id for each in letters if each.holder_id})
        tickets = sync_states.open_tickets(
            connection, {each.event.aggregate_id for each in letters}
        )
        for letter in letters:
            event, holder_id = letter.event, letter.holder_id
            assert event.user and holder_id
            holder = rows.get(holder_id)
            described.append(
                Conflict(
                    letter.id,
                    since[letter.id],
                    tickets.get((event.aggregate_id, holder_id)),
                    {"id": event.aggregate_id, "status": event.status}
                    | shown(event.user, revealed),
                    shown(holder, revealed) if holder else None,
                    _obstacle(letter, holder),
                )
            )
    return described


def take_number(letter_id: int, actor: str, reason: str | None) -> Taken:
    """Take the number from its holder, publish the holder, and replay. Nothing merges.

    The letter is not read again: the number that was taken must be the one that it then claims.
    """
    reason = required_reason(reason)

    def request(
        connection: Connection, letters: list[Entry]
    ) -> tuple[list[Outcome], list[Aggregate]]:
        [letter] = letters
        if letter.code != Code.PHONE_CONFLICT or letter.holder_id is None:
            raise NotNow(f"dead letter {letter_id} is not a phone conflict")
        held, locked = USERS.lock_free(connection, [letter.holder_id])
        if locked:
            raise Locked
        holder = held.get(letter.holder_id)
        if obstacle := _obstacle(letter, holder):
            raise NotNow(obstacle)
        assert holder
        holder = replace(holder, phone_number=None, version=holder.version + 1)
        users.save_number(connection, holder)
        # Whoever signed in with a code sent to this number may not be the account's owner.
        users.revoke_sessions(connection, [holder.id])
        cause = letter.event.correlation_id
        outbox.add(connection, [message(holder.id, user_upserted(holder), cause)])
        ids = {"user_id": letter.event.aggregate_id, "holder_user_id": holder.id}
        audit.record(connection, actor, "take-number", reason, dead_letters=[letter_id], **ids)
        return [replay(letter, letter.event)], [letter.event.aggregate]

    for letter in resolving.carry_out([one(letter_id)], request):
        queues.send("relay")
        assert letter.holder_id
        return Taken(letter_id, letter.event.aggregate_id, letter.holder_id)
    raise not_open(letter_id)


def _obstacle(letter: Entry, holder: User | None) -> str | None:
    wanted = letter.event.user and letter.event.user.phone_number
    if holder is None or holder.status == ARCHIVED or holder.phone_number != wanted:
        return "the holder no longer has the number: replay the dead letter"
    if holder.sync_source == SYNC_SOURCE:
        return "both users come from Talent: have the number corrected there"
    return None

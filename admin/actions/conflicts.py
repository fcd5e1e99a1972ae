"""Phone conflicts: both accounts side by side, and taking the number from PIN's own user."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from admin.actions import audit, resolving
from admin.actions.letters import not_open, one
from admin.actions.masking import shown
from admin.actions.paging import Page, page
from admin.actions.refusals import NotNow, required_reason
from db.admin import holders, letters, lookup
from db.admin.letters import DeadLetter, Stored
from db.common.engine import engine
from db.sync import outbox, users
from domain.entities import SYNC_SOURCE, User
from domain.events import Code
from domain.outgoing import message, user_upserted
from domain.status import ARCHIVED
from worker import queues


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


def listed(cursor: int | None, limit: int | None) -> Page[Conflict]:
    with engine().begin() as connection:
        found = page(
            lambda most: letters.listed(
                connection, code=Code.PHONE_CONFLICT, after=cursor, limit=most
            ),
            limit,
        )
        return Page(describe(connection, found.items, revealed=False), found.next_cursor)


def describe(connection: Connection, conflicts: list[DeadLetter], revealed: bool) -> list[Conflict]:
    since = {each.id: each.dead_at for each in conflicts}
    stored = letters.stored(connection, since)
    rows = lookup.users(connection, {each.holder_id for each in stored if each.holder_id})
    tickets: dict[tuple[UUID, UUID | None], UUID] = {
        (ticket.user_id, ticket.holder_user_id): ticket.id
        for ticket in lookup.tickets(connection, rows)
        if ticket.status == "Open"
    }
    described = []
    for letter in stored:
        event, holder = letter.event, rows.get(letter.holder_id) if letter.holder_id else None
        assert event.user
        described.append(
            Conflict(
                letter.id,
                since[letter.id],
                tickets.get((event.aggregate_id, letter.holder_id)),
                {"id": event.aggregate_id, "status": event.status} | shown(event.user, revealed),
                shown(holder, revealed) if holder else None,
                _obstacle(letter, holder),
            )
        )
    return described


def take_number(letter_id: int, actor: str, reason: str | None) -> Taken:
    """Take the number from its holder, publish the holder, and replay. Nothing merges."""
    reason = required_reason(reason)
    chosen = one(letter_id)
    with engine().begin() as connection:
        if not (batch := resolving.lock(connection, [chosen])):
            raise not_open(letter_id)
        letter = batch[0]
        if letter.code != Code.PHONE_CONFLICT or letter.holder_id is None:
            raise NotNow(f"dead letter {letter_id} is not a phone conflict")
        holder = users.lock_rows(connection, [letter.holder_id]).get(letter.holder_id)
        if obstacle := _obstacle(letter, holder):
            raise NotNow(obstacle)
        assert holder
        holder = replace(holder, phone_number=None, version=holder.version + 1)
        holders.save_number(connection, holder)
        # Whoever signed in with a code sent to this number may not be the account's owner.
        users.revoke_sessions(connection, [holder.id])
        cause = letter.event.correlation_id
        outbox.add(connection, [message(holder.id, user_upserted(holder), cause)])
        due = resolving.requeue(connection, batch)
        taken = Taken(letter_id, letter.event.aggregate_id, holder.id)
        audit.record(
            connection,
            actor,
            "take-number",
            reason,
            dead_letters=[letter_id],
            user_id=taken.user_id,
            holder_user_id=holder.id,
        )
    queues.send_sync(due)
    queues.send("relay")
    return taken


def _obstacle(letter: Stored, holder: User | None) -> str | None:
    wanted = letter.event.user and letter.event.user.phone_number
    if holder is None or holder.status == ARCHIVED or holder.phone_number != wanted:
        return "the holder no longer has the number: replay the dead letter"
    if holder.sync_source == SYNC_SOURCE:
        return "both users come from Talent: have the number corrected there"
    return None

"""Shows both accounts of a phone conflict, and takes the number from PIN's own user."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

from msgspec.structs import replace
from sqlalchemy import Connection

from admin.actions import audit, resolving
from admin.actions.audit import Actor
from admin.actions.dead_letters import not_open, open_letter
from admin.actions.display import visible_fields
from admin.actions.paging import Page, page
from admin.actions.refusals import NotNow, is_possible_id, required_reason
from db import aggregates, entries, replicas, set_aside, sync_states
from db.engine import transaction
from db.entities import COMPANIES, USERS
from db.errors import Locked
from db.reports import dlq
from domain.claims import Claim, judge_claim
from domain.entities import User
from domain.entries import Entry, replay
from domain.events import NIL, Code
from worker import queues


@dataclass(frozen=True)
class Conflict:
    """A phone conflict between Talent's snapshot of a user (`claimant`) and a row in PIN (`holder`).

    `claimant` has Talent's current status. `id` is a dead letter's id, unless the event is still
    `waiting` for the holder to release the number.
    """

    id: int
    since: datetime
    waiting: bool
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
    with transaction() as connection:
        return page(lambda most: _describe(connection, dlq.claims(connection, cursor, most)), limit)


def involving(connection: Connection, user_id: UUID, revealed: bool) -> list[Conflict]:
    """Return the conflicts in which the user claims the number or holds it."""
    return _describe(connection, dlq.claims(connection, None, 50, user_id), revealed)


def by_id(letter_id: int) -> Conflict:
    with transaction() as connection:
        found = dlq.claims(connection, letter_id - 1, 1) if is_possible_id(letter_id) else {}
        if letter_id in found and (described := _describe(connection, found)):
            return described[0]
    raise not_open(letter_id)


def _describe(
    connection: Connection, since: dict[int, datetime], revealed: bool = False
) -> list[Conflict]:
    """Describe the conflicts with these ids. Load their entries one at a time, since one may be large."""
    described = []
    for entry in (each for key in since for each in set_aside.by_ids(connection, [key])):
        key, holder_id = entry.event.aggregate_id, entry.holder_id
        if entry.event.user and holder_id:
            holder = USERS.read(connection, [holder_id]).get(holder_id)
            claim = _judge(connection, entry, holder)
            ticket = sync_states.open_tickets(connection, [key]).get((key, holder_id))
            fields = visible_fields(entry.event.user, revealed)
            claimant = {"id": key, "status": claim.talent_status} | fields
            sides = claimant, visible_fields(holder, revealed) if holder else None
            waiting = entry.state != "dead"
            conflict = Conflict(entry.id, since[entry.id], waiting, ticket, *sides, claim.obstacle)
            described.append(conflict)
    return described


def _judge(connection: Connection, entry: Entry, holder: User | None) -> Claim:
    key, fields = entry.event.aggregate_id, entry.event.user
    company_id = (fields and fields.company_id) or NIL
    return judge_claim(
        entry,
        holder,
        USERS.read(connection, [key]).get(key),
        aggregates.read(connection, "User", [key])[key],
        COMPANIES.read(connection, [company_id]).get(company_id),
        set_aside.of_aggregates(connection, "User", [key]),
        has_queued_events=bool(entries.awaiting_a_task(connection, {key, company_id} - {NIL})),
    )


def take_number(letter_id: int, actor: Actor, reason: str | None, holder_id: UUID | None) -> Taken:
    """Take the number from its holder, publish the holder, and replay the letter. No accounts merge.

    `holder_id` is the holder whom the operator saw. The record is not read again, so that the replay
    claims exactly the number that was taken.
    """
    reason = required_reason(reason)

    def handle(connection: Connection, letters: list[Entry]) -> resolving.Handled:
        [letter] = letters
        if letter.code != Code.PHONE_CONFLICT or letter.holder_id is None:
            raise NotNow(f"dead letter {letter_id} is not a phone conflict")
        if holder_id not in (None, letter.holder_id):
            raise NotNow("another user holds the number now, so nothing was taken: look again")
        rows, busy = USERS.try_lock(connection, [letter.holder_id, letter.event.aggregate_id])
        if busy:
            raise Locked
        holder = rows.get(letter.holder_id)
        if obstacle := _judge(connection, letter, holder).obstacle:
            raise NotNow(f"nothing was taken, since {obstacle}")
        assert holder
        replicas.remove_number(connection, holder.id)
        # Whoever signed in with a code sent to this number may not be the account's owner.
        replicas.revoke_sessions(connection, [holder.id])
        without_number = replace(holder, phone_number=None)
        USERS.publish(connection, [without_number], correlation_id=letter.event.correlation_id)
        ids = {"user_id": letter.event.aggregate_id, "holder_user_id": holder.id}
        audit.record(connection, actor, "take-number", reason, dead_letters=[letter_id], **ids)
        return [replay(letter, letter.event)], [letter.event.aggregate]

    for letter in resolving.lock_and_handle([open_letter(letter_id)], handle):
        queues.send("relay")
        assert letter.holder_id
        return Taken(letter_id, letter.event.aggregate_id, letter.holder_id)
    raise not_open(letter_id)

"""Counts losses of access, and opens the incident when there are too many.

A task decides first and counts last, so that the count's lock is brief, and a batch with no loss pays
nothing. If the count shows that it should have held other users than it did, it starts again.
"""

from collections.abc import Collection, Sequence
from uuid import UUID

from sqlalchemy import Connection

from db import incidents, losses
from db.incidents import Evidence
from domain.changes import within_limit
from domain.events import AggregateType
from domain.inbox import Outcome
from runtime.settings import Work


class DecideAgain(Exception):
    """Roll back, and hold the damage of everyone but those `spared`. With None, hold nobody's."""

    def __init__(self, spared: Collection[UUID] | None) -> None:
        self.spared = spared


def is_held(key: UUID, spared: Collection[UUID] | None) -> bool:
    return spared is not None and key not in spared


def count(
    connection: Connection,
    kind: AggregateType,
    outcomes: Sequence[Outcome],
    would_be_held: Collection[UUID],
    spared: Collection[UUID] | None,
) -> None:
    limit = Work.load().mass_change_limit
    in_order = sorted(
        (each for each in outcomes if each.counts_as_loss), key=lambda each: each.entry.id
    )
    ids = list(dict.fromkeys(each.entry.event.aggregate_id for each in in_order))
    if limit and ids and kind == "Tenant":
        in_use = losses.with_signed_in_users(connection, ids)
        ids = [key for key in ids if key in in_use]
    if not (limit and ids):
        return
    losses.lock(connection)
    within: list[UUID] = []
    if not incidents.about(connection, "MASS_CHANGE", [""]):
        total, counted = losses.recent(connection, kind, ids)
        within = within_limit(ids, counted, limit - total)
    right = None if within == ids else set(within)
    held = {each.entry.event.aggregate_id for each in in_order if each.is_held}
    too_many = any(not is_held(key, right) for key in held)
    too_few = any(is_held(key, right) for key in would_be_held)
    if (too_many or too_few) and right != spared:
        raise DecideAgain(right)
    losses.add(connection, kind, within)
    if right is not None:
        incidents.open_(connection, [_evidence(limit)])


def _evidence(limit: int) -> Evidence:
    detail = (
        f"More than {limit:,} users and companies lost access within ten minutes. Deletions and cleared "
        "phones of people who have signed in are now HELD dead letters, and a held deletion blocks. Ask "
        "Talent whether it is meant. If it is, run `talent-sync dlq replay --code HELD`. If not, its "
        "correction mends what is held, and `talent-sync roles restore` the rest. Then close this."
    )
    return Evidence("MASS_CHANGE", detail)

"""Gives a task to entries that have none: those whose wait is over, and those that lost their own."""

import time
from collections.abc import Collection
from uuid import UUID

from db import inbox, users
from db.engine import transaction
from domain.events import Code
from domain.users import Wait
from worker import queues

BATCH_SIZE = 2_000
GRACE_SECONDS = 8  # Time for a task that has left the queue to finish.
TURN_SECONDS = 3


def wake(causes: Collection[str]) -> None:
    """Wake what waited for these company ids and numbers."""
    if not causes:
        return
    with transaction() as connection:
        ids = inbox.waiting_for(connection, causes)
    for start in range(0, len(ids), BATCH_SIZE):
        with transaction() as connection:
            woken = inbox.wake(connection, ids[start : start + BATCH_SIZE])
        queues.send_sync(woken, urgent=len(ids) <= queues.FEW_KEYS)


def wake_if_over(waits: Collection[Wait]) -> None:
    if not waits:
        return
    companies = {UUID(each.waits_for) for each in waits if each.code == Code.COMPANY_NOT_FOUND}
    numbers = {each.waits_for for each in waits if each.code == Code.PHONE_CONFLICT}
    held = {UUID(each.waits_for) for each in waits if each.code == Code.HELD}
    with transaction() as connection:
        surroundings = users.surroundings(connection, companies, numbers, held)
    wake({each.waits_for for each in waits if surroundings.ends(each)})


def wake_all_that_are_over() -> None:
    after = ""
    while True:
        with transaction() as connection:
            waits = inbox.waits(connection, after, BATCH_SIZE)
        if not waits:
            return
        wake_if_over(waits)
        after = waits[-1].waits_for


def reclaim(urgent: bool) -> None:
    """Work that fell due before the oldest queued task was sent has lost its own.

    Anything later may be in the queue still, so a queue that is merely long is not flooded.
    """
    deadline = time.monotonic() + TURN_SECONDS
    while time.monotonic() < deadline:
        age = queues.sync_backlog_seconds(urgent) + GRACE_SECONDS
        with transaction() as connection:
            lost = inbox.reclaim(connection, urgent, age, BATCH_SIZE)
        queues.send_sync(lost, urgent=urgent)
        if len(lost) < BATCH_SIZE:
            return

"""From an outcome to the inbox row's next state: finished, waiting for a retry, or a dead letter."""

from collections.abc import Container
from dataclasses import dataclass
from typing import Literal
from uuid import UUID

from msgspec import Struct

from domain.decide import Finished, Outcome, Reason, SetAside
from domain.events import Code

Action = Literal["created", "updated", "skipped", "waiting", "conflict", "dead_lettered"]


class Verdict(Struct, frozen=True, omit_defaults=True):
    id: int
    state: Literal["applied", "skipped", "waiting", "dead"]
    action: Action
    reason: Reason | None = None
    code: Code | None = None
    error: str | None = None
    attempts: int | None = None
    delay: float | None = None  # Seconds until the retry.
    waits_for: str | None = None
    holder_id: UUID | None = None
    new_letter: bool = False


@dataclass(frozen=True)
class Retries:
    base_seconds: float
    max_seconds: float
    attempts: int
    jitter: float  # From 0.5 to 1. One for a whole task, so that its keys go round together.

    def delay(self, retry: int) -> float:
        return min(self.base_seconds * 2.0**retry, self.max_seconds) * self.jitter


def verdict(outcome: Outcome, retries: Retries, held_up: Container[UUID]) -> Verdict:
    """`held_up` has the aggregates whose events may be stuck on our side.

    Waiting for one uses no attempt, and takes the longest pause, since its event will end the wait.
    """
    if isinstance(outcome, Finished):
        state: Literal["skipped", "applied"] = (
            "skipped" if outcome.action == "skipped" else "applied"
        )
        return Verdict(outcome.entry.id, state, outcome.action, outcome.reason)
    return _set_aside(outcome, retries, outcome.obstacle.awaited_id in held_up)


def _set_aside(outcome: SetAside, retries: Retries, free: bool) -> Verdict:
    entry, obstacle = outcome.entry, outcome.obstacle
    same_holder = obstacle.code != Code.PHONE_CONFLICT or entry.holder_id == outcome.holder_id
    same_cause = entry.code == obstacle.code and same_holder
    used = entry.attempts if same_cause else 0
    still_dead = same_cause and entry.state == "dead"
    waits = obstacle.retried and not still_dead and (free or used < retries.attempts)
    dead: Action = "conflict" if obstacle.code == Code.PHONE_CONFLICT else "dead_lettered"
    return Verdict(
        entry.id,
        state="waiting" if waits else "dead",
        action="waiting" if waits else dead,
        code=obstacle.code,
        error=f"{obstacle.code}: {obstacle.detail}",
        attempts=used + (waits and not free),
        delay=retries.delay(retries.attempts if free else used) if waits else None,
        waits_for=obstacle.waits_for,
        holder_id=outcome.holder_id,
        new_letter=not waits and not still_dead,
    )

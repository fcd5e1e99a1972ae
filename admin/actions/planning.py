"""Previews and runs every action that changes something, for the CLI, the API and the console alike.

An action says what it would do to each of its targets, as a `Step`. A preview stores those steps.
The run looks again under the locks, and leaves out each target whose step is no longer the same.
"""

import hashlib
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, ClassVar, Generic, Self, TypeVar
from uuid import UUID

from msgspec import Struct, json
from sqlalchemy import Connection

from admin.actions import audit, people
from admin.actions.audit import Actor
from admin.actions.explanations import WARNINGS
from admin.actions.people import Person
from admin.actions.refusals import Invalid, NotNow, checked_text, required_reason, retry_on_lock
from admin.actions.results import phrase, task_of
from admin.actions.trials import Trials
from admin.permissions import Level
from db import plans
from db.engine import after_commit, transaction
from domain.events import AggregateType
from domain.wire.spelling import identifier_or_nil
from worker import queues

BATCH_SIZE = 1_000


class Step(Struct, array_like=True, gc=False):
    """What an action would do to one target: a dead letter, an incident or a user."""

    key: int | UUID
    people: list[Person]
    seen: str  # A `digest` of all that the operator's decision rests on.
    kind: str = ""  # A dead letter's code, or an incident's kind.
    facts: Any = None  # For the action's report.
    work: Any = None  # For the action's `apply`. It may be large, so it is kept for one batch only.
    refusal: str | None = None  # Why the action cannot be done to this target.


@dataclass(frozen=True)
class Report:
    """Says what an action did, or in a dry run would do, and to whom."""

    action: str
    task: str  # The action, but `approve` or `reject` for held changes.
    dry_run: bool
    summary: str
    count: int
    people: list[Person]
    skipped: list[Person]  # Those who are left out, each with the reason as its `note`.
    warnings: list[str]
    confirmation: str | None  # A dry run's, with which the real run does only what it showed.
    audit_id: int | None  # The audit entry, which shows what has come of the action.


Answer = TypeVar("Answer", bound=Report, covariant=True)


class Action(ABC, Generic[Answer]):
    """An operator's request. A subclass is a dataclass of what was asked, and is performed once."""

    name: ClassVar[str]  # In the audit trail.
    needs: ClassVar[Level] = Level.MANAGE
    all_or_nothing: ClassVar[bool] = False  # Whether one refused target refuses the whole request.

    @cached_property
    def trials(self) -> Trials:
        return Trials()

    @abstractmethod
    def targets(self, connection: Connection) -> Sequence[Any]:
        """Check the request, and return the keys of its targets."""

    def next_batch(self, connection: Connection, keys: Sequence[Any]) -> Sequence[Any]:
        """Return as many of the first targets as fit in one transaction."""
        return keys[:BATCH_SIZE]

    @abstractmethod
    def look(self, connection: Connection, keys: Sequence[Any], lock: bool) -> list[Step]:
        """Return a step for each target that is still there, and change nothing."""

    @abstractmethod
    def apply(self, connection: Connection, steps: list[Step], actor: Actor) -> dict[str, object]:
        """Carry out the steps, whose targets are locked, and return the details for the audit trail."""

    @abstractmethod
    def report(self, shared: Report, steps: list[Step], gone: int) -> Answer:
        """Add this action's own figures to the report. `gone` counts the targets that others dealt with."""


class _Plan(Struct):
    request: str
    task: str
    steps: list[Step]
    left_out: list[tuple[str | None, list[tuple[AggregateType, UUID | None]]]]  # By their note.


def digest(*facts: object) -> str:
    return hashlib.blake2b(json.encode(facts), digest_size=8).hexdigest()


def plan(
    action: Action[Answer], most_named: int | None = None, most_tried: int | None = None
) -> Answer:
    """Preview the action. Nothing is changed, but the steps are stored under a `confirmation`.

    A preview that finds nothing has one too. Without it, the run would take whatever came later.
    Everyone is listed with the effects. `most_named` limits how many names are looked up for each list.
    With more targets than `most_tried`, it tries only the first of them, and gives no confirmation.
    """
    keys = _targets(action)
    if most_tried is not None and len(keys) > most_tried:
        first = _Pass(action).go(keys[:most_named]).report(most_named)
        return replace(first, summary=f"These are the first of {len(keys):,}.")
    found, left_out = _Pass(action).go(keys), defaultdict(list)
    for each in found.skipped:
        left_out[each.note].append((each.aggregate_type, each.external_id))
    steps = [Step(each.key, each.people, each.seen, each.kind) for each in found.done]
    stored = _Plan(digest(action.name, action), found.task, steps, list(left_out.items()))
    with transaction() as connection:
        confirmation = str(plans.add(connection, json.encode(stored)))
    return found.report(most_named, confirmation=confirmation)


def run(
    action: Action[Answer],
    actor: Actor,
    reason: str | None,
    confirmation: str | None = None,
    most_named: int | None = None,
) -> Answer:
    """Do the action: to all of its targets, or with a `confirmation` only what that preview showed."""
    stored = None if confirmation is None else _stored(confirmation)
    if stored and stored.request != digest(action.name, action):
        raise Invalid("confirmation", "is from the preview of another choice, so nothing was done")
    is_needed = needs_reason(stored.task if stored else action.name)
    reason = required_reason(reason) if is_needed else checked_text(reason, "reason")
    shown = {step.key: step for step in stored.steps} if stored else None
    done = _Pass(action, actor, reason, shown).go(
        _targets(action) if shown is None else list(shown)
    )
    entry = audit.entry_of(actor)
    return done.report(most_named, audit_id=entry.id if entry else None)


def needs_reason(task: str) -> bool:
    """Return whether a task needs a reason. A plain replay only tries Talent's own events again."""
    return task != "replay"


def previewed(confirmation: str) -> list[Person]:
    """Return everyone whom a stored preview names, with those who are left out at the end."""
    stored = _stored(confirmation)
    left_out = (Person(*each, (), note) for note, same in stored.left_out for each in same)
    return _listed(person for step in stored.steps for person in step.people) + _listed(left_out)


def _targets(action: Action[Report]) -> Sequence[Any]:
    with transaction() as connection:
        return action.targets(connection)


def _stored(confirmation: str) -> _Plan:
    with transaction() as connection:
        if found := plans.read(connection, identifier_or_nil(confirmation)):
            return json.decode(found, type=_Plan)
    raise Invalid("confirmation", "is not that of a preview of the last 24 hours")


@dataclass
class _Pass(Generic[Answer]):
    """Goes once through an action's targets. With an `actor` it changes them, and otherwise only looks."""

    action: Action[Answer]
    actor: Actor | None = None
    reason: str | None = None
    shown: dict[Any, Step] | None = None  # The steps of the confirmed preview, by their keys.
    done: list[Step] = field(default_factory=list)
    skipped: list[Person] = field(default_factory=list)
    gone: int = 0

    def go(self, keys: Sequence[Any]) -> Self:
        """Handle the targets in batches. Each commits by itself, so that no worker waits long for a lock."""
        while keys:
            keys = keys[retry_on_lock(partial(self._one_batch, keys)) :]
        return self

    def _one_batch(self, keys: Sequence[Any], connection: Connection) -> int:
        """Handle the first of the targets, and return how many. They count once they are committed."""
        action, keys = self.action, self.action.next_batch(connection, keys)
        steps = {step.key: step for step in action.look(connection, keys, self.actor is not None)}
        done, skipped = [], []
        for key in keys:
            step, before = steps.get(key), self.shown[key] if self.shown else None
            if step and step.refusal and action.all_or_nothing and not before:
                raise NotNow(f"nothing was changed, since {step.refusal}")
            if step and not step.refusal and (not before or before.seen == step.seen):
                done.append(step)
            elif named := step or before:
                why = "it has changed since the preview" if step else "it was dealt with meanwhile"
                note = f"Left out, since {named.refusal or why}."
                for each in named.people:
                    skipped.append(Person(each.aggregate_type, each.external_id, (), note))
        details = action.apply(connection, done, self.actor) if self.actor and done else {}
        if self.shown and skipped:
            details["left_out"] = [each.external_id for each in skipped if each.external_id]
        if self.actor and details:
            audit.record(connection, self.actor, action.name, self.reason, **details)
            after_commit(connection, partial(queues.send, "relay"))
        after_commit(connection, partial(self._add, done, skipped, len(keys) - len(steps)))
        return len(keys)

    def _add(self, done: list[Step], skipped: list[Person], gone: int) -> None:
        for step in done:
            step.work = None
        self.done += done
        self.skipped += skipped
        self.gone += gone

    @property
    def task(self) -> str:
        return task_of(self.action.name, {step.kind for step in self.done})

    def report(
        self, most_named: int | None, confirmation: str | None = None, audit_id: int | None = None
    ) -> Answer:
        skipped = _listed(self.skipped, most_named)
        summary = phrase(self.task, len(self.done), "did" if self.actor else "would") + "."
        if skipped:
            summary += f" Left out: {len(skipped):,}."
        elif self.gone:
            summary += f" Already done: {self.gone:,}."
        topics = {(self.action.name, step.kind) for step in self.done}
        shared = Report(
            action=self.action.name,
            task=self.task,
            dry_run=self.actor is None,
            summary=summary,
            count=len(self.done),
            people=_listed((each for step in self.done for each in step.people), most_named),
            skipped=skipped,
            warnings=[text for topic, text in WARNINGS.items() if topic in topics],
            confirmation=confirmation,
            audit_id=audit_id,
        )
        return self.action.report(shared, self.done, self.gone)


def _listed(everyone: Iterable[Person], most_named: int | None = None) -> list[Person]:
    """Return each person once, with the effects of all of its steps, and the first with their names.

    Records that name nobody are told apart by their notes, so that no cause hides behind another.
    """
    found: dict[object, Person] = {}
    for each in everyone:
        first = found.setdefault(key := (each.aggregate_type, each.external_id or each.note), each)
        if first is not each:
            effects = tuple(dict.fromkeys((*first.effects, *each.effects)))
            found[key] = replace(first, effects=effects, note=first.note or each.note)
    listed = list(found.values())
    with transaction() as connection:
        listed[:most_named] = people.named(connection, listed[:most_named])
    return listed

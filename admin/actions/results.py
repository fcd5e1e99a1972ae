"""Reports what an operator's request did, and what became of the events that it handed back."""

import time
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Literal
from uuid import UUID

from admin.actions.display import counted
from admin.actions.explanations import CAUSES, SKIP_REASONS
from admin.actions.refusals import NotFound, is_possible_id
from db import audit
from db.audit import AuditEntry
from db.engine import transaction
from db.reports.entries import Fate, FateGroup, fates
from domain.events import Code

FATES: dict[Fate, str] = {
    "applied": "Applied",
    "failed_again": "Failed again",
    "waiting": "Still waiting",
    "queued": "Queued for a worker",
    "skipped": "Not applied",
    "discarded": "Discarded since",
}
POLL_SECONDS = 0.2

# For each task: its verb, that verb's past, and what it counts, as a noun and as a key of audit details.
_TASKS = {
    "replay": ("Replay", "Replayed", "dead letter", "dead_letters"),
    "discard": ("Discard", "Discarded", "dead letter", "dead_letters"),
    "approve": ("Approve", "Approved", "held change", "dead_letters"),
    "reject": ("Reject", "Rejected", "held change", "dead_letters"),
    "take-number": ("Take", "Took", "phone number", "dead_letters"),
    "close": ("Close", "Closed", "incident", "incidents"),
    "accept": ("Accept", "Accepted", "incident", "incidents"),
    "erase": ("Erase", "Erased", "user", "users"),
    "restore-roles": ("Restore the roles of", "Restored the roles of", "user", "users"),
}


def task_of(action: str, codes: Collection[str]) -> str:
    """Return the word for what an action does. For held changes, a replay approves and a discard rejects."""
    words = {"replay": "approve", "discard": "reject"} if Code.HELD in codes else {}
    return words.get(action, action)


def phrase(task: str, count: int, mood: Literal["do", "did", "would"] = "do") -> str:
    """Return a phrase such as "Approve 5 held changes"."""
    verb, past, noun, _ = _TASKS[task]
    verbs = {"do": verb, "did": past, "would": f"Would {verb.lower()}"}
    return f"{verbs[mood]} {counted(count, noun)}"


@dataclass(frozen=True)
class Result:
    """Counts the events of a request by their current fate."""

    applied: int
    failed_again: int
    waiting: int
    queued: int
    skipped: int
    discarded: int
    groups: list[FateGroup]


@dataclass(frozen=True)
class AuditedRequest:
    """One entry of the audit trail. `summary` and `result` cover all the `parts` of its request."""

    entry: AuditEntry
    summary: str
    parts: list[int]
    left_out: list[UUID]  # Those who had changed since the preview.
    result: Result | None


def request(entry_id: int) -> AuditedRequest:
    """Describe the request to which an audit entry belongs, and what has come of it."""
    if not (found := is_possible_id(entry_id) and audit.entries(id=entry_id).page().items):
        raise NotFound(f"the audit trail has no entry {entry_id}")
    [entry] = found
    task = task_of(entry.action, entry.details.get("codes", ()))
    with transaction() as connection:
        parts = audit.ids_in_request(connection, entry, _TASKS.get(task, [""])[-1])
        left_out = audit.ids_in_request(connection, entry, "left_out").values()
    summary = "Revealed personal data" if task == "reveal" else task.capitalize()
    if task in _TASKS:
        summary = phrase(task, sum(map(len, parts.values())), "did")
    hands_back = entry.action in ("replay", "take-number", "accept") and any(parts.values())
    ids = [UUID(key) for each in left_out for key in each]
    return AuditedRequest(entry, summary, list(parts), ids, result(entry) if hands_back else None)


def result(entry: AuditEntry) -> Result:
    """Count the events that the entry's request handed back, by what has become of them."""
    with transaction() as connection:
        tallies = fates(connection, entry)
    groups = [
        replace(each, why=_explain(each.why))
        for fate in FATES
        for each in tallies
        if each.fate == fate
    ]
    counts = {str(fate): sum(each.count for each in groups if each.fate == fate) for fate in FATES}
    return Result(**counts, groups=groups)


def wait_for(entry_id: int, patience: float) -> Result:
    """Wait until workers have tried each event once, or have tried none for `patience` seconds."""
    [entry] = audit.entries(id=entry_id)
    current, deadline = result(entry), time.monotonic() + patience
    while current.queued and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS + current.queued / 50_000)
        before, current = current, result(entry)
        if current.queued < before.queued:
            deadline = time.monotonic() + patience
    return current


def _explain(cause: str | None) -> str | None:
    """Put a reason for a skip, or a dead letter's code, into words."""
    if cause is None or cause in SKIP_REASONS:
        return cause and SKIP_REASONS[cause]
    return f"{CAUSES[Code(cause)].title}."

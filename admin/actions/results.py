"""Reports what an operator's request did, and what became of the events that it handed back."""

import time
from dataclasses import dataclass

from admin.actions.display import counted
from admin.actions.explanations import CAUSES, SKIP_REASONS
from admin.actions.refusals import NotFound, is_possible_id
from db import audit
from db.audit import AuditEntry, AuditFilter
from db.engine import transaction
from db.reports.entries import Fate, fates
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

# For each action: its verb, the key of its ids in the audit details, and the noun for those.
_COUNTED_SUMMARIES = {
    "replay": ("Replayed", "dead_letters", "dead letter"),
    "discard": ("Discarded", "dead_letters", "dead letter"),
    "close": ("Closed", "incidents", "incident"),
    "accept": ("Accepted", "incidents", "incident"),
    "erase": ("Erased", "users", "user"),
    "restore-roles": ("Restored the roles of", "users", "user"),
}
_SUMMARIES = {"take-number": "Took a number from its holder", "reveal": "Revealed personal data"}


@dataclass(frozen=True)
class FateGroup:
    fate: Fate
    why: str | None
    count: int
    first_ids: list[int]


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
    result: Result | None


def request(entry_id: int) -> AuditedRequest:
    with transaction() as connection:
        chosen = AuditFilter(id=entry_id)
        if not (found := is_possible_id(entry_id) and audit.newest(connection, chosen, None, 1)):
            raise NotFound(f"the audit trail has no entry {entry_id}")
        [entry] = found
        verb, key, noun = _COUNTED_SUMMARIES.get(entry.action, ("", "", ""))
        sizes = audit.part_sizes(connection, entry, key)
    summary = _SUMMARIES.get(entry.action, entry.action.capitalize())
    if entry.details.get("corrected") and "successors" not in entry.details:
        summary = "The correction was dropped as a duplicate, and its dead letter is closed"
    elif verb:
        summary = f"{verb} {counted(sum(sizes.values()), noun)}"
    hands_back = entry.action in ("replay", "take-number", "accept")
    return AuditedRequest(entry, summary, list(sizes), result(entry) if hands_back else None)


def result(entry: AuditEntry) -> Result:
    with transaction() as connection:
        tallies = fates(connection, entry)
    groups = [
        FateGroup(each.fate, _explain(each.cause), each.count, each.first_ids)
        for fate in FATES
        for each in tallies
        if each.fate == fate
    ]
    counts = {str(fate): sum(each.count for each in groups if each.fate == fate) for fate in FATES}
    return Result(**counts, groups=groups)


def wait_for(entry: AuditEntry, patience: float) -> Result:
    """Wait until workers have tried each event once, or have tried none for `patience` seconds."""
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

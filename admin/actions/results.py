"""What an operator's request did, and what has really become of the events that it handed back."""

import time
from dataclasses import dataclass

from admin.actions.causes import CAUSES
from admin.actions.explaining import REASONS
from admin.actions.refusals import NotFound, is_possible_id
from admin.actions.words import counted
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

_DEEDS = {
    "replay": ("Replayed", "dead_letters", "dead letter"),
    "discard": ("Discarded", "dead_letters", "dead letter"),
    "close": ("Closed", "incidents", "incident"),
    "accept": ("Accepted", "incidents", "incident"),
    "erase": ("Erased", "users", "user"),
    "restore-roles": ("Restored the roles of", "users", "user"),
}
_OTHER_DEEDS = {"take-number": "Took a number from its holder", "reveal": "Revealed personal data"}


@dataclass(frozen=True)
class FateGroup:
    fate: Fate
    why: str | None
    count: int
    first_ids: list[int]


@dataclass(frozen=True)
class Result:
    """How the events stand now, by their fate."""

    applied: int
    failed_again: int
    waiting: int
    queued: int
    skipped: int
    discarded: int
    groups: list[FateGroup]


@dataclass(frozen=True)
class AuditedRequest:
    """One entry of the audit trail. `summary` and `result` are of all the `parts` of its request."""

    entry: AuditEntry
    summary: str
    parts: list[int]
    result: Result | None


def request(entry_id: int) -> AuditedRequest:
    with transaction() as connection:
        found = is_possible_id(entry_id) and audit.newest(
            connection, AuditFilter(entry_id), None, 1
        )
        if not found:
            raise NotFound(f"the audit trail has no entry {entry_id}")
        [entry] = found
        verb, key, noun = _DEEDS.get(entry.action, ("", "", ""))
        sizes = audit.part_sizes(connection, entry, key)
    summary = _OTHER_DEEDS.get(entry.action, entry.action.capitalize())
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
        FateGroup(each.fate, _why(each.cause), each.count, each.first_ids)
        for fate in FATES
        for each in tallies
        if each.fate == fate
    ]
    counts: dict[str, int] = {
        fate: sum(each.count for each in groups if each.fate == fate) for fate in FATES
    }
    return Result(**counts, groups=groups)


def wait_for(entry: AuditEntry, patience: float) -> Result:
    """Until a worker has tried each event once, or none has been tried for so many seconds."""
    now, deadline = result(entry), time.monotonic() + patience
    while now.queued and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS + now.queued / 50_000)
        before, now = now, result(entry)
        if now.queued < before.queued:
            deadline = time.monotonic() + patience
    return now


def _why(cause: str | None) -> str | None:
    if cause is None or cause in REASONS:
        return cause and REASONS[cause]
    return f"{CAUSES[Code(cause)].title}."

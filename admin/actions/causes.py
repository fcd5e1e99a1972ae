"""Each dead letter's code in words, with what a person should do about it."""

from typing import NamedTuple

from domain.events import Code


class Cause(NamedTuple):
    title: str
    advice: str


CAUSES = {
    Code.COMPANY_NOT_FOUND: Cause(
        "The company has not come from Talent",
        "Have Talent send the company again, or import it. Its users then apply by themselves.",
    ),
    Code.PHONE_CONFLICT: Cause(
        "Another user holds the phone number",
        "Have care check who owns the number. The list of conflicts shows both accounts, and what "
        "can be done.",
    ),
    Code.UNKNOWN_ENUM: Cause(
        "A Type or Status is unknown",
        "If it is a number, name it in ENUM_NUMBERS and replay. Otherwise ask Talent what it means.",
    ),
    Code.TYPE_CHANGED: Cause(
        "The company's type differs from the stored one",
        "A type is set once. Have it changed back in Talent, or replay with a corrected body.",
    ),
    Code.ID_CONFLICT: Cause(
        "The id belongs to a row that PIN created",
        "The sync never takes such a row over. Find out why the ids meet, then replay or discard.",
    ),
    Code.INVALID_EVENT: Cause(
        "The record is unreadable, or a field is bad",
        "Have Talent send it again, replay with a corrected body, or mend ENVELOPE and replay.",
    ),
    Code.UNKNOWN_EVENT: Cause(
        "The event type is unknown",
        "If PIN does not need it, add it to IGNORED_EVENT_TYPES and replay.",
    ),
    Code.TOMBSTONE: Cause(
        "A tombstone came for something that is not deleted",
        "Ask Talent. If it is deleted, replay with a Deleted event of a higher Version as the body. "
        "If not, discard.",
    ),
    Code.HELD: Cause(
        "It is part of a mass change, and waits for a person",
        "Ask Talent whether it is meant. Replay to approve it, or discard to reject it, by its id or "
        "code. Talent's correction closes it by itself.",
    ),
    Code.INTERNAL: Cause(
        "An unexpected error keeps recurring",
        "Find the aggregate's id in the worker's log, mend the cause, and replay.",
    ),
}

# What a discard leaves behind, where that is more than a missed change.
DISCARD_WARNINGS = {
    Code.PHONE_CONFLICT: (
        "A manager whose conflict is discarded has no phone number, or no account, and cannot sign in until "
        "Talent sends another snapshot. The ticket closes, and the sync state says Synced all the same."
    ),
    Code.COMPANY_NOT_FOUND: (
        "A manager whose company is missing has no company, or no account, and will not get one when the "
        "company comes. Only another snapshot mends that."
    ),
    Code.HELD: "Discarding a held deletion lets that person sign in again.",
}

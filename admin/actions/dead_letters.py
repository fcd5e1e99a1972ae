"""Looking at the open dead letters."""

import base64
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from admin.actions import audit
from admin.actions.causes import CAUSES
from admin.actions.paging import Page, page
from admin.actions.refusals import LARGEST_ID, NotFound, checked_code, required_reason
from bridge import intake
from db import inbox
from db.engine import transaction
from db.reports import dlq
from db.reports.dlq import DeadLetter, Filter
from domain.events import Code
from runtime.errors import Outage


@dataclass(frozen=True)
class Group:
    code: Code
    count: int
    oldest: datetime
    newest: datetime
    title: str
    advice: str


@dataclass(frozen=True)
class Original:
    """A dead letter's record as it came. `value` is for reading, and `value_base64` is exact."""

    position: str
    key: str | None
    headers: list[tuple[str, str | None]]
    value: str | None
    value_base64: str | None


def listed(code: str | None, cursor: int | None, limit: int) -> Page[DeadLetter]:
    chosen = Filter(code=checked_code(code))
    with transaction() as connection:
        return page(lambda most: dlq.listed(connection, chosen, cursor, most), limit)


def by_cause() -> list[Group]:
    with transaction() as connection:
        return [
            Group(each.code, each.count, each.oldest, each.newest, *CAUSES[each.code])
            for each in dlq.tallies(connection, Filter())
        ]


def one(letter_id: int) -> DeadLetter:
    with transaction() as connection:
        found = 0 < letter_id <= LARGEST_ID and dlq.listed(connection, Filter([letter_id]), None, 1)
    if not found:
        raise not_open(letter_id)
    return found[0]


def reveal(letter_id: int, actor: str, reason: str | None) -> Original:
    """Bytes that could not be read cannot be masked either, so asking for them is recorded."""
    reason = required_reason(reason)
    one(letter_id)
    with transaction() as connection:
        if not (record := inbox.records(connection, [letter_id]).get(letter_id)):
            raise not_open(letter_id)
        audit.record(connection, actor, "reveal", reason, dead_letters=[letter_id])
    with suppress(Outage):
        record = intake.decoded(record)
    return Original(
        record.position,
        _legible(record.key),
        [(name, _legible(value)) for name, value in record.headers],
        _legible(record.decoded or record.value),
        None if record.value is None else base64.b64encode(record.value).decode(),
    )


def not_open(letter_id: int) -> NotFound:
    return NotFound(f"no open dead letter has the id {letter_id}")


def _legible(raw: bytes | None) -> str | None:
    return None if raw is None else raw.decode(errors="backslashreplace")

"""Lists the journal's changes, and writes rows as CSV."""

import csv
import io
from collections.abc import Iterable, Iterator
from dataclasses import fields
from datetime import datetime
from itertools import islice
from typing import Any, get_args

from admin.actions.refusals import Invalid, checked_choice, checked_time
from db.listing import Listing
from db.reports import journal
from db.reports.journal import Change
from domain.changes import Effect
from domain.events import NIL
from domain.wire.spelling import identifier_or_nil

EFFECTS = [each for each in get_args(Effect) if each not in ("conflict", "refused", "held")]


def changes(
    since: str | None,
    until: str | None,
    effect: str | None,
    about: str | None,
    newest_first: bool = False,
) -> Listing[Change]:
    """List the changes that meet every condition that is given. The times are of when they applied."""
    if (key := None if about is None else identifier_or_nil(about.strip())) == NIL:
        raise Invalid("about", "is not the id of a user or a company")
    start = None if since is None else checked_time(since, "since")
    end = None if until is None else checked_time(until, "until")
    if start and end and end < start:
        raise Invalid("until", "is before since")
    return journal.changes(
        start, end, checked_choice(effect, EFFECTS, "effect"), [key] if key else (), newest_first
    )


def as_csv(kind: type[Any], items: Iterable[Any]) -> Iterator[bytes]:
    """Yield a CSV file in pieces. Its byte-order mark tells a spreadsheet that it is UTF-8."""
    names = [each.name for each in fields(kind) if each.name != "id"]
    yield f"\ufeff{','.join(names)}\r\n".encode()
    rows = ([_cell(getattr(item, name)) for name in names] for item in items)
    while some := list(islice(rows, 1_000)):
        csv.writer(piece := io.StringIO()).writerows(some)
        yield piece.getvalue().encode()


def _cell(value: object) -> str:
    """Return a value as text that no spreadsheet runs as a formula, even one that splits at semicolons."""
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, list | tuple):
        value = " ".join(value)
    text = "" if value is None else str(value)
    text = "".join(each if each.isprintable() else " " for each in text)
    return ";".join(
        f"'{each}" if each.lstrip(' "')[:1] in (*"=+-@",) else each for each in text.split(";")
    )

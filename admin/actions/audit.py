"""Who did what, when and why."""

import os
import pwd

from sqlalchemy import Connection

from admin.actions.paging import Page, page
from admin.actions.refusals import checked_text
from db import audit
from db.audit import AuditEntry
from db.engine import transaction


def record(
    connection: Connection, actor: str, action: str, reason: str | None, **details: object
) -> None:
    """Call it in the action's own transaction. `details` are ids and counts, never personal data."""
    audit.add(connection, actor, action, checked_text(reason, "reason"), details)


def os_user() -> str:
    """Who runs this command. The system is asked, since anyone can set $USER."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # A container may run under a number that has no name.
        return f"uid {os.getuid()}"


def trail(cursor: int | None, limit: int) -> Page[AuditEntry]:
    """Newest first."""
    with transaction() as connection:
        return page(lambda most: audit.newest(connection, cursor, most), limit)

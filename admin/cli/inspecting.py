"""The `inspect` command."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from admin.cli.conflicts import print_conflict
from admin.cli.terminal import AsJson, Reason, fields, heading, print_json, say, table
from runtime.errors import Failure

if TYPE_CHECKING:
    from admin.actions.inspecting import Inspection

app = typer.Typer()


class Kind(StrEnum):
    TENANT = "Tenant"
    USER = "User"


@app.command()
def inspect(
    query: Annotated[str, typer.Argument(metavar="ID", help="An id, a phone number or an email.")],
    kind: Annotated[
        Kind | None,
        typer.Option("--type", case_sensitive=False, help="If a tenant and a user share the id."),
    ] = None,
    reveal: Annotated[
        bool, typer.Option("--reveal", help="Unmask personal data. It needs a reason.")
    ] = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Show one tenant or user: what is in its way, its row, its sync state and its events.

    Example: talent-sync inspect "8 (916) 123-45-67"
    """
    from admin.actions import audit, inspecting

    matches = [each for each in inspecting.find(query) if kind in (None, each.aggregate_type)]
    if not matches:
        raise Failure("PIN knows no such tenant or user: check in Talent that it was sent")
    first, *others = matches
    if reveal:
        found = inspecting.reveal(first.aggregate_type, first.id, audit.os_user(), reason)
    else:
        found = inspecting.inspect(first.aggregate_type, first.id)
    if as_json:
        print_json(vars(found) | {"other_matches": others})
        return
    _print(found)
    if others:
        heading("These match too")
        table((), [(each.aggregate_type, each.id) for each in others], indent="  ")


def _print(found: "Inspection") -> None:
    say(f"{found.aggregate_type} {found.id}")
    say(found.verdict)
    for line in found.barriers + found.remarks:
        say(f"  - {line}")
    if found.row:
        heading("Row")
        fields(found.row | {"company": found.company_name if "company_id" in found.row else None})
    if state := found.sync_state:
        heading("Sync state")
        names = ("status", "last_error", "last_applied_version", "last_event_id", "last_event_at")
        fields({name: getattr(state, name) for name in names})
    if found.roles:
        heading("Roles")
        table((), [(one["role"], one["scope_type"], one["scope_id"]) for one in found.roles], "  ")
    if found.tickets:
        heading("Care tickets")
        table(
            ("ID", "STATUS", "USER", "HOLDER"),
            [(one.id, one.status, one.user_id, one.holder_user_id) for one in found.tickets],
            indent="  ",
        )
    for conflict in found.conflicts:
        print_conflict(conflict)
    if found.events:
        heading("Events")
        rows = [
            (one.id, one.received_at, one.kind, one.version, f"{one.outcome} {one.error or ''}")
            for one in found.events
        ]
        table(("ID", "RECEIVED", "KIND", "VERSION", "OUTCOME"), rows, indent="  ")

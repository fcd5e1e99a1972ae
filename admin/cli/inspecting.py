"""Defines the `inspect` and `changes` commands."""

import sys
from operator import attrgetter
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from admin.actions.display import NOUNS, QUERIES
from admin.cli.acting import print_operators
from admin.cli.conflicts import print_conflict
from admin.cli.terminal import (
    AsJson,
    Reason,
    Since,
    fields,
    heading,
    print_json,
    say,
    start_listing,
    table,
)
from runtime.errors import Failure, WrongCall

if TYPE_CHECKING:
    from admin.actions.inspecting import Inspection
    from admin.actions.people import Match

app = typer.Typer()


@app.command()
def inspect(
    query: Annotated[str, typer.Argument(metavar="QUERY", help=QUERIES)],
    kind: Annotated[
        Literal["Tenant", "User"] | None,
        typer.Option("--type", case_sensitive=False, help="If a tenant and a user share the id."),
    ] = None,
    reveal: Annotated[
        bool, typer.Option("--reveal", help="Unmask personal data. It needs a reason.")
    ] = False,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Show one company or user: what is in its way, its row, its sync state and its events.

    Example: talent-sync inspect "8 (916) 123-45-67"
    """
    from admin.actions import audit, inspecting, people

    searched = people.find(query)
    matches = [each for each in searched.items if kind in (None, each.aggregate_type)]
    if not matches:
        raise Failure("PIN knows no such company or user: check in Talent that it was sent")
    first, *others = matches
    if first.matched_by == "similar name":
        if as_json:
            print_json({"other_matches": matches})
        else:
            _print_matches("Similar", matches, searched.has_more)
        raise Failure("no company has that name: inspect one of the similar ones by its id")
    if reveal:
        found = inspecting.reveal(first.aggregate_type, first.id, audit.terminal_actor(), reason)
    else:
        found = inspecting.inspect(first.aggregate_type, first.id)
    is_company = first.aggregate_type == "Tenant"
    users = people.users_of(first.id).page() if is_company else None
    if as_json:
        print_json(vars(found) | {"match": first, "other_matches": others, "users": users})
        return
    if not first.exact:
        say(f"Nothing matches exactly. This is the nearest, by its {first.matched_by}.")
    _print_inspection(found)
    if users:
        _print_matches("Users", users.items, has_more=users.next_cursor is not None)
    _print_matches("These match too", others, searched.has_more)


def _print_matches(title: str, matches: list["Match"], has_more: bool) -> None:
    if matches:
        heading(title)
        row = attrgetter("id", "name", "type", "status", "company_name", "inn", "matched_by")
        rows = [(NOUNS[one.aggregate_type], *row(one), one.code or "") for one in matches]
        table((), rows, indent="  ")
    if has_more:
        say("  There are more, which are not shown.")


def _print_inspection(found: "Inspection") -> None:
    say(f"{NOUNS[found.aggregate_type]} {found.id}")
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
    if found.events_left_out:
        say(f"  {found.events_left_out:,} older events are not shown.")
    print_operators(found.actions)


@app.command()
def changes(
    since: Since,
    until: Annotated[str | None, typer.Option(metavar="TIME")] = None,
    effect: Annotated[str | None, typer.Option(help="Only this effect, such as blocked.")] = None,
    about: Annotated[
        str | None, typer.Option(metavar="ID", help="Only this user or company.")
    ] = None,
    as_json: AsJson = False,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV for a spreadsheet.")] = False,
) -> None:
    """List the journal: each change that the sync or an operator made, oldest first.

    Example: talent-sync changes --since 2026-12-01 --effect blocked --csv > blocked.csv
    """
    from admin.actions import journal

    if as_json and as_csv:
        raise WrongCall("give either --json or --csv")
    found = journal.changes(since, until, effect, about)
    if as_csv:
        sys.stdout.buffer.writelines(journal.as_csv(found.row, found))
    elif lines := start_listing(found, as_json, "No such change is in the journal."):
        names = ("applied_at", "occurred_at", "external_id", "actor", "source", "effects", "fields")
        table([each.upper() for each in names], map(attrgetter(*names), lines))

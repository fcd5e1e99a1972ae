"""Defines the `conflicts` commands."""

from typing import TYPE_CHECKING, Annotated
from uuid import UUID

import typer

from admin.cli.acting import AnyAction, acts
from admin.cli.terminal import AsJson, group, heading, say, start_listing, table

if TYPE_CHECKING:
    from admin.actions.conflicts import Conflict

app = group("See and settle phone conflicts.", "conflicts list")

_COMPARED = ("id", "type", "status", "first_name", "last_name", "phone_number", "email")


@app.command("list")
def list_conflicts(as_json: AsJson = False) -> None:
    """Show both accounts of each open conflict, masked. `inspect --reveal` unmasks one pair.

    Example: talent-sync conflicts list
    """
    from admin.actions import conflicts

    for conflict in start_listing(conflicts.listed(), as_json, "No open phone conflicts.") or ():
        print_conflict(conflict)


@app.command()
@acts
def take_number(
    letter: Annotated[int, typer.Argument(metavar="ID", help="The conflict's dead letter.")],
    holder: Annotated[
        UUID | None, typer.Option(metavar="USER_ID", help="Refuse if another user holds it now.")
    ] = None,
) -> AnyAction:
    """Take the number from PIN's own user, sign that user out, and replay. Nothing merges.

    Do it only once care has checked who owns the number. It needs a reason, and refuses unless
    Talent's user could then use the account.

    Example: talent-sync conflicts take-number 17 --reason "care case 4021"
    """
    from admin.actions.take_number import TakeNumber

    return TakeNumber(letter, holder)


def print_conflict(conflict: "Conflict") -> None:
    about = f"dead letter {conflict.id}, ticket {conflict.ticket_id}"
    heading(f"Phone conflict: {'waiting for a retry' if conflict.waiting else about}")
    holder = conflict.holder or {}
    rows = [(name, conflict.claimant.get(name), holder.get(name)) for name in _COMPARED]
    table(("", "WANTS THE NUMBER", "HOLDS IT"), rows, indent="  ")
    if conflict.obstacle:
        say(f"  The number cannot be taken, since {conflict.obstacle}.")
    else:
        command = f"conflicts take-number {conflict.id} --holder {holder['id']} --reason ..."
        say(f"  Once care has checked: talent-sync {command}")

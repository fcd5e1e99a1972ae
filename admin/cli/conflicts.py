"""The `conflicts` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from admin.cli.dlq import letter_id
from admin.cli.terminal import AsJson, Reason, heading, listing, print_json, say, table

if TYPE_CHECKING:
    from admin.actions.conflicts import Conflict

app = typer.Typer(
    help="See and settle phone conflicts.\n\nExample: talent-sync conflicts list",
    no_args_is_help=True,
)

_COMPARED = ("id", "type", "status", "first_name", "last_name", "phone_number", "email")


@app.command("list")
def list_conflicts(as_json: AsJson = False) -> None:
    """Show both accounts of each open conflict, masked. `inspect --reveal` unmasks one pair.

    Example: talent-sync conflicts list
    """
    from admin.actions import conflicts
    from admin.actions.paging import everything

    for conflict in (
        listing(everything(conflicts.listed), as_json, "No open phone conflicts.") or ()
    ):
        print_conflict(conflict)


@app.command()
def take_number(
    letter: Annotated[str, typer.Argument(metavar="ID", help="The conflict's dead letter.")],
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """Take the number from PIN's own user, sign that user out, and replay. Nothing merges.

    Do it only once care has checked who owns the number. It needs a reason.

    Example: talent-sync conflicts take-number 17 --reason "care case 4021"
    """
    from admin.actions import audit, conflicts

    taken = conflicts.take_number(letter_id(letter), audit.os_user(), reason)
    if as_json:
        print_json(taken)
    else:
        say(f"Took the number from {taken.holder_user_id}, and replayed user {taken.user_id}.")


def print_conflict(conflict: "Conflict") -> None:
    heading(f"Phone conflict: dead letter {conflict.id}, ticket {conflict.ticket_id}")
    holder = conflict.holder or {}
    rows = [(name, conflict.claimant.get(name), holder.get(name)) for name in _COMPARED]
    table(("", "WANTS THE NUMBER", "HOLDS IT"), rows, indent="  ")
    if conflict.obstacle:
        say(f"  The number cannot be taken, since {conflict.obstacle}.")
    else:
        say(
            f"  Once care has checked: talent-sync conflicts take-number {conflict.id} --reason ..."
        )

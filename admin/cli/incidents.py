"""Defines the `incidents` commands."""

from functools import partial
from typing import Annotated

import typer

from admin.cli.terminal import (
    AsJson,
    DryRun,
    Reason,
    Yes,
    confirm,
    heading,
    may_ask,
    print_json,
    say,
    start_listing,
    table,
)
from runtime.errors import WrongCall

app = typer.Typer(
    help="List, close and accept incidents.\n\nExample: talent-sync incidents list",
    no_args_is_help=True,
)

Ids = Annotated[list[int] | None, typer.Argument(metavar="ID", help="Incidents' ids.")]
Kind = Annotated[str | None, typer.Option(help="Those of this kind, such as GAP.")]


@app.command("list")
def list_incidents(kind: Kind = None, as_json: AsJson = False) -> None:
    """List the open incidents, oldest first, each with what happened and what to do.

    Example: talent-sync incidents list
    """
    from admin.actions import incidents
    from admin.actions.display import NOUNS
    from admin.actions.paging import all_items

    found = all_items(partial(incidents.listed, kind))
    for each in start_listing(found, as_json, "No open incidents.") or ():
        about = (
            f", {NOUNS[each.aggregate_type or '']} {each.external_id}" if each.external_id else ""
        )
        heading(f"{each.id}: {each.kind}{about}, since {each.opened_at:%Y-%m-%d %H:%M:%S}Z")
        say(f"  {each.detail}")


_CLOSE_HELP = """Close incidents that have been dealt with. It needs a reason, and changes no entity.

Example: talent-sync incidents close 3 --reason "verify found no drift"
"""
_ACCEPT_HELP = """Apply Talent's last word in a CONTRADICTION, whatever versions PIN had.

Example: talent-sync incidents accept --kind CONTRADICTION --reason "Talent was restored"
"""


@app.command("accept", help=_ACCEPT_HELP)
@app.command("close", help=_CLOSE_HELP)
def settle(
    context: typer.Context,
    ids: Ids = None,
    kind: Kind = None,
    reason: Reason = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Close or accept incidents, according to the name by which the command was called."""
    from admin.actions import audit, incidents, refusals
    from admin.actions.display import counted

    action: incidents.Action = "accept" if context.info_name == "accept" else "close"
    if bool(ids) == (kind is not None):
        raise WrongCall("say which incidents, in one way: ID... or --kind KIND")
    actor = audit.terminal_actor()
    if kind and may_ask(yes or dry_run):
        refusals.required_reason(reason)  # Refuse now, and not after the operator has confirmed.
        if (plan := incidents.settle(action, (), kind, actor, reason, dry_run=True)).count:
            confirm(f"{action.capitalize()} {counted(plan.count, 'incident')}?")
            ids, kind = plan.ids, None  # Leave out any incident that has opened meanwhile.
        else:
            dry_run = True
    done = incidents.settle(action, ids or (), kind, actor, reason, dry_run)
    if as_json:
        print_json(done)
    else:
        say(done.summary)
        table((), done.by_kind.items(), indent="  ")

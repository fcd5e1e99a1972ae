"""The `incidents` commands."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from admin.cli.terminal import (
    AsJson,
    DryRun,
    Reason,
    Yes,
    confirm,
    heading,
    listing,
    may_ask,
    print_json,
    say,
    table,
)
from runtime.errors import WrongCall

if TYPE_CHECKING:
    from admin.actions.incidents import Action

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
    from admin.actions.paging import everything
    from admin.actions.words import NOUNS

    found = everything(partial(incidents.listed, kind))
    for each in listing(found, as_json, "No open incidents.") or ():
        about = (
            f", {NOUNS[each.aggregate_type or '']} {each.external_id}" if each.external_id else ""
        )
        heading(f"{each.id}: {each.kind}{about}, since {each.opened_at:%Y-%m-%d %H:%M:%S}Z")
        say(f"  {each.detail}")


@app.command()
def close(
    ids: Ids = None,
    kind: Kind = None,
    reason: Reason = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Close incidents that have been dealt with. It needs a reason, and changes no entity.

    Example: talent-sync incidents close 3 --reason "verify found no drift"
    """
    _settle("close", ids, kind, reason, dry_run, yes, as_json)


@app.command()
def accept(
    ids: Ids = None,
    kind: Kind = None,
    reason: Reason = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Take Talent's word on a CONTRADICTION: the kept events apply, whatever versions PIN had.

    Example: talent-sync incidents accept --kind CONTRADICTION --reason "Talent was restored"
    """
    _settle("accept", ids, kind, reason, dry_run, yes, as_json)


def _settle(
    action: "Action",
    ids: list[int] | None,
    kind: str | None,
    reason: str | None,
    dry_run: bool,
    yes: bool,
    as_json: bool,
) -> None:
    from admin.actions import audit, incidents, refusals
    from admin.actions.words import counted

    if bool(ids) == (kind is not None):
        raise WrongCall("say which incidents, in one way: ID... or --kind KIND")
    actor = audit.at_the_terminal()
    if kind and may_ask(yes or dry_run):
        refusals.required_reason(reason)  # Before the question, and not after it.
        if (plan := incidents.settle(action, (), kind, actor, reason, dry_run=True)).count:
            confirm(f"{action.capitalize()} {counted(plan.count, 'incident')}?")
            ids, kind = plan.ids, None  # Not one that has opened meanwhile.
        else:
            dry_run = True
    done = incidents.settle(action, ids or (), kind, actor, reason, dry_run)
    if as_json:
        print_json(done)
    else:
        say(done.summary)
        table((), done.by_kind.items(), indent="  ")

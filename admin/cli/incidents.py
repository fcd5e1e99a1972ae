"""Defines the `incidents` commands."""

from typing import TYPE_CHECKING, Annotated

import typer

from admin.cli.acting import AnyAction, acts, print_operators, print_people
from admin.cli.terminal import AsJson, fields, group, heading, print_json, say, start_listing, table

if TYPE_CHECKING:
    from admin.actions.incidents import IncidentStory

app = group("List, close and accept incidents.", "incidents list")

Ids = Annotated[list[int] | None, typer.Argument(metavar="ID", help="Incidents' ids.")]
Kind = Annotated[str | None, typer.Option(help="Those of this kind, such as GAP.")]


@app.command("list")
def list_incidents(
    kind: Kind = None,
    closed: Annotated[
        bool, typer.Option("--closed", help="The closed ones, newest first.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the open incidents, oldest first, each with what happened, to whom, and what to do.

    Example: talent-sync incidents list
    """
    from admin.actions import incidents

    if_none = f"No {'closed' if closed else 'open'} incidents."
    for each in start_listing(incidents.listed(kind, closed), as_json, if_none) or ():
        _print_incident(each)
        print_people(each.people[:10])
        if each.people[10:]:
            say(f"  `talent-sync incidents show {each.id}` names them all.")


@app.command()
def show(incident: Annotated[int, typer.Argument(metavar="ID")], as_json: AsJson = False) -> None:
    """Show one incident, open or closed, with everyone whom it is about.

    Example: talent-sync incidents show 3
    """
    from admin.actions import incidents

    story, actions = incidents.story(incident)
    everyone = list(incidents.in_mass_change()) if story.began_at else story.people
    if as_json:
        print_json(vars(story) | {"people": everyone, "actions": actions})
        return
    _print_incident(story)
    print_people(everyone)
    print_operators(actions)


def _print_incident(it: "IncidentStory") -> None:
    heading(f"{it.id}: {it.kind}, since {it.opened_at:%Y-%m-%d %H:%M:%S}Z")
    say(f"  {it.detail}")
    fields({"closed": it.closed_at, "began": it.began_at})
    table((), it.by_effect.items(), indent="  ")
    commands = [f"incidents accept {it.id}"] if it.kind == "CONTRADICTION" else []
    if it.began_at:
        commands = ["dlq replay --code HELD", f"roles restore --since {it.began_at.isoformat()}"]
    for command in () if it.closed_at else (*commands, f"incidents close {it.id}"):
        say(f"  talent-sync {command} --dry-run")


@app.command()
@acts
def close(ids: Ids = None, kind: Kind = None) -> AnyAction:
    """Close incidents that have been dealt with. It needs a reason, and changes no entity.

    Example: talent-sync incidents close 3 --reason "verify found no drift"
    """
    from admin.actions.settling import Close

    return Close(ids or (), kind)


@app.command()
@acts
def accept(ids: Ids = None, kind: Kind = None) -> AnyAction:
    """Apply Talent's last word in a CONTRADICTION, whatever versions PIN had.

    Example: talent-sync incidents accept --kind CONTRADICTION --reason "Talent was restored"
    """
    from admin.actions.settling import Accept

    return Accept(ids or (), kind)

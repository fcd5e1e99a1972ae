"""Defines the `dlq` commands."""

from operator import attrgetter
from typing import TYPE_CHECKING, Annotated

import typer

from admin.cli.acting import AnyAction, acts, perform, print_operators, print_report
from admin.cli.terminal import (
    AsJson,
    Confirmation,
    DryRun,
    Patience,
    Reason,
    Wait,
    Yes,
    fields,
    group,
    heading,
    note,
    print_json,
    say,
    start_listing,
    table,
)

if TYPE_CHECKING:
    from admin.actions.results import Result

app = group("List, replay and discard dead letters.", "dlq causes")

Id = Annotated[int, typer.Argument(metavar="ID", help="A dead letter's id.")]
Ids = Annotated[list[int] | None, typer.Argument(metavar="ID", help="Dead letters' ids.")]
Code = Annotated[str | None, typer.Option(help="Those with this code, such as INVALID_EVENT.")]
All = Annotated[bool, typer.Option("--all", help="Every open dead letter but the HELD ones.")]


@app.command("list")
def list_letters(
    code: Code = None,
    possible_blocks: Annotated[
        bool, typer.Option("--possible-blocks", help="Those that may hide a block.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """List the open dead letters, oldest first.

    Example: talent-sync dlq list --code COMPANY_NOT_FOUND
    """
    from admin.actions import dead_letters

    if_none = f"No open dead letters{' of that kind' if code or possible_blocks else ''}."
    if letters := start_listing(dead_letters.listed(code, possible_blocks), as_json, if_none):
        rows = map(attrgetter("id", "dead_at", "aggregate_type", "external_id", "error"), letters)
        table(("ID", "SINCE", "TYPE", "EXTERNAL ID", "ERROR"), rows)


@app.command()
def causes(as_json: AsJson = False) -> None:
    """Count the open dead letters by cause, and say what to do about each.

    Example: talent-sync dlq causes
    """
    from admin.actions import dead_letters

    for each in start_listing(dead_letters.by_cause(), as_json, "No open dead letters.") or ():
        heading(f"{each.code}: {each.count:,}")
        fields({"Cause": each.title, "Since": each.oldest, "What to do": each.advice})


@app.command()
def show(letter: Id, as_json: AsJson = False) -> None:
    """Show one dead letter, open or closed, with who acted on it, when and why.

    Example: talent-sync dlq show 17
    """
    from admin.actions import dead_letters

    story = dead_letters.story(letter)
    if as_json:
        print_json(story)
        return
    say(f"Dead letter {story.id}. {story.outcome}")
    names = ("error", "aggregate_type", "external_id", "position", "since", "due_at", "closed_at")
    fields({name: getattr(story, name) for name in names})
    print_operators(story.actions)


@app.command()
def reveal(
    letter: Id,
    reason: Reason = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="With its key, headers and exact bytes.")
    ] = False,
) -> None:
    """Print a dead letter's body as it came. It is personal data, so asking is recorded.

    Example: talent-sync dlq reveal 17 --reason "to correct it" > body.json
    """
    from admin.actions import audit, dead_letters

    original = dead_letters.reveal(letter, audit.terminal_actor(), reason)
    if as_json:
        print_json(original)
    elif original.value is None:
        note("The record is a tombstone: it has no body.")
    else:
        for line in original.value.replace("\r\n", "\n").expandtabs().split("\n"):
            say(line)


@app.command()
def replay(
    ids: Ids = None,
    code: Code = None,
    everything: All = False,
    reason: Reason = None,
    body: Annotated[
        typer.FileBinaryRead | None,
        typer.Option(metavar="FILE", help="A corrected body for one letter, or - for stdin."),
    ] = None,
    wait: Wait = False,
    patience: Patience = 60,
    dry_run: DryRun = False,
    confirmation: Confirmation = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Put dead letters through the ordinary rules again, which approves a HELD one.

    With --wait it exits 1 if one fails again, is still waiting, or has not been tried.

    Example: talent-sync dlq replay --code UNKNOWN_ENUM --reason "enum mapped" --wait
    """
    from admin.actions import results
    from admin.actions.resolving import Replay

    action = Replay(ids or (), code, all=everything, body=body.read() if body else None)
    done = perform(action, reason, dry_run, confirmation, yes or (bool(ids) and not body))
    result = results.wait_for(done.audit_id, patience if wait else 0) if done.audit_id else None
    print_report(done, as_json, result=result)
    if result and not as_json:
        print_result(result)
        if result.queued and not wait:
            note("--wait would have waited for the workers, and said what they did.")
    if wait and result and result.failed_again + result.waiting + result.queued + done.duplicates:
        raise typer.Exit(1)


@app.command()
@acts
def discard(ids: Ids = None, code: Code = None, everything: All = False) -> AnyAction:
    """Close dead letters unapplied, which rejects a HELD one. It needs a reason, and cannot be undone.

    Example: talent-sync dlq discard 17 18 --reason "test data"
    """
    from admin.actions.resolving import Discard

    return Discard(ids or (), code, all=everything)


def print_result(result: "Result") -> None:
    """Print how many of the replayed events ended in each way, with their first ids."""
    from admin.actions.results import FATES

    for each in result.groups:
        more = ", ..." if each.count > len(each.first_ids) else ""
        ids = ", ".join(map(str, each.first_ids)) + more
        say(f"{FATES[each.fate]}: {each.count:,} ({ids}). {each.why or ''}".rstrip())

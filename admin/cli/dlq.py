"""The `dlq` commands."""

import sys
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from admin.cli.terminal import (
    AsJson,
    DryRun,
    Reason,
    Yes,
    fields,
    heading,
    listing,
    note,
    print_json,
    say,
    table,
)
from runtime.errors import WrongCall

if TYPE_CHECKING:
    from admin.actions.resolving import Resolution, Selection

app = typer.Typer(
    help="List, replay and discard dead letters.\n\nExample: talent-sync dlq causes",
    no_args_is_help=True,
)

Ids = Annotated[list[str] | None, typer.Argument(metavar="ID", help="Dead letters' ids.")]
Code = Annotated[str | None, typer.Option(help="Those with this code, such as INVALID_EVENT.")]
All = Annotated[bool, typer.Option("--all", help="Every open dead letter but the HELD ones.")]


@app.command("list")
def list_letters(code: Code = None, as_json: AsJson = False) -> None:
    """List the open dead letters, oldest first.

    Example: talent-sync dlq list --code COMPANY_NOT_FOUND
    """
    from admin.actions import dead_letters
    from admin.actions.paging import everything

    found = everything(partial(dead_letters.listed, code))
    if letters := listing(
        found, as_json, f"No open dead letters{' with that code' if code else ''}."
    ):
        table(
            ("ID", "SINCE", "TYPE", "EXTERNAL ID", "ERROR"),
            (
                (one.id, one.dead_at, one.aggregate_type, one.external_id, one.error)
                for one in letters
            ),
        )


@app.command()
def causes(as_json: AsJson = False) -> None:
    """Count the open dead letters by cause, and say what to do about each.

    Example: talent-sync dlq causes
    """
    from admin.actions import dead_letters

    groups = dead_letters.by_cause()
    if as_json:
        print_json(groups)
    elif not groups:
        say("No open dead letters.")
    else:
        for group in groups:
            heading(f"{group.code}: {group.count:,}")
            fields({"Cause": group.title, "Since": group.oldest, "What to do": group.advice})


@app.command()
def reveal(
    letter: Annotated[str, typer.Argument(metavar="ID")],
    reason: Reason = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="With its key, headers and exact bytes.")
    ] = False,
) -> None:
    """Print a dead letter's body as it came. It is personal data, so asking is recorded.

    Example: talent-sync dlq reveal 17 --reason "to correct it" > body.json
    """
    from admin.actions import audit, dead_letters

    original = dead_letters.reveal(letter_id(letter), audit.os_user(), reason)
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
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Put dead letters through the ordinary rules again. One that fails again is not lost.

    Example: talent-sync dlq replay --code UNKNOWN_ENUM --reason "enum mapped"
    """
    from admin.actions import audit, resolving

    chosen, corrected = _selection(ids, code, everything), body.read() if body else None
    _carry_out(
        lambda dry: resolving.replay(chosen, audit.os_user(), reason, dry, corrected),
        dry_run,
        ask=not yes and not ids,
        as_json=as_json,
    )


@app.command()
def discard(
    ids: Ids = None,
    code: Code = None,
    everything: All = False,
    reason: Reason = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Close dead letters without applying them. It needs a reason, and cannot be undone.

    Example: talent-sync dlq discard 17 18 --reason "test data"
    """
    from admin.actions import audit, refusals, resolving

    chosen = _selection(ids, code, everything)
    if not dry_run:
        refusals.required_reason(reason)  # Before the question, and not after it.
    _carry_out(
        lambda dry: resolving.discard(chosen, audit.os_user(), reason, dry),
        dry_run,
        ask=not yes,
        as_json=as_json,
    )


def letter_id(text: str) -> int:
    from admin.actions.refusals import is_letter_id

    if not is_letter_id(text):
        raise WrongCall("a dead letter's id is a number: see `talent-sync dlq list`")
    return int(text)


def _selection(ids: list[str] | None, code: str | None, everything: bool) -> "Selection":
    from admin.actions.resolving import Selection

    if bool(ids) + (code is not None) + everything != 1:
        raise WrongCall("say which dead letters, in one way: ID..., --code CODE or --all")
    return Selection([letter_id(each) for each in ids or ()], code, all=everything)


def _carry_out(
    resolve: Callable[[bool], "Resolution"], dry_run: bool, ask: bool, as_json: bool
) -> None:
    from admin.actions.words import counted

    if ask and not dry_run and sys.stdin.isatty() and (plan := resolve(True)).count:
        question = f"{plan.action.capitalize()} {counted(plan.count, 'dead letter')}?"
        typer.confirm(question, abort=True, err=True)
    done = resolve(dry_run)
    if as_json:
        print_json(done)
    else:
        say(done.summary)
        table((), done.by_code.items(), indent="  ")

"""Commands that read an export: import, verify and validate."""

from collections import Counter
from typing import Annotated
from uuid import UUID

import typer

from admin.cli import reports, sources
from admin.cli.terminal import AsJson, Patience, Reason, Wait, Yes, confirm, may_ask, note, say
from runtime.errors import WrongCall

app = typer.Typer()

_FILE_HELP = "JSON Lines or one JSON array, or - for stdin."
File = Annotated[str | None, typer.Argument(metavar="FILE", help=_FILE_HELP)]
FromApi = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Read Talent's API, with the token in TALENT_API_TOKEN."),
]


@app.command("import")
def import_(
    file: File = None,
    from_api: FromApi = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read it, and write nothing.")] = False,
    wait: Wait = False,
    patience: Patience = 60,
    reason: Reason = None,
) -> None:
    """Load Talent's snapshots through the ordinary rules. Safe beside live traffic, and to repeat.

    Exit 1 if an item is bad, or if --wait finds one refused or still waiting.

    Example: talent-sync import export.jsonl --wait
    """
    from admin.actions.audit import at_the_terminal
    from admin.actions.importing import Run, tallied_batches

    counts: Counter[str] = Counter()
    try:
        with sources.export(file, from_api, needs_database=not dry_run) as (export, show):
            run = Run("import", export.name, at_the_terminal(), reason)
            for batch in tallied_batches(export, counts, reports.bad_item):
                if not dry_run:
                    run.store(batch)
                show(counts.total())
    except BaseException:
        if counts and run.stored:
            say(f"Stopped after storing {run.stored}. Running it again repeats nothing.")
        raise
    say(reports.items_read(counts))
    if dry_run:
        say("Dry run: nothing was written.")
    else:
        say(f"Stored {run.stored} for the workers; {run.known} had been stored before.")
    if (wait and not reports.wait_for_workers(run, patience, say)) or counts["bad"]:
        raise typer.Exit(1)


@app.command()
def verify(
    file: File = None,
    from_api: FromApi = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Apply what differs. Absence archives nobody.")
    ] = False,
    only: Annotated[
        list[UUID] | None,
        typer.Option(metavar="ID", help="Look at just this one. It may be repeated."),
    ] = None,
    wait: Wait = False,
    patience: Patience = 60,
    reason: Reason = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """List who is missing in PIN, behind, different, ahead, or live in PIN and absent from Talent.

    Exit 1 on any drift or bad item, even one that --repair goes on to mend.

    Example: talent-sync verify export.jsonl --repair --wait
    """
    from admin.actions.audit import at_the_terminal
    from admin.actions.importing import Run, tallied_batches
    from admin.actions.verify import comparing

    if wait and not repair:
        raise WrongCall("--wait goes with --repair")
    counts: Counter[str] = Counter()
    chosen = set(only or ())
    with comparing(repair, chosen, live=from_api is not None) as comparison:
        with sources.export(file, from_api) as (export, show):
            for batch in tallied_batches(export, counts, reports.bad_item, chosen):
                comparison.add(batch)
                show(counts.total())
        report = reports.drift_as_json if as_json else reports.drift_as_lines
        report(comparison.findings(), comparison.found, counts)
        if repair:
            tell = note if as_json else say
            losing = comparison.people_losing_access()
            tell(f"People who would lose access by this repair: {losing}.")
            if losing and file != "-" and may_ask(yes):
                confirm("Repair?")
            run = Run("repair", export.name, at_the_terminal(), reason)
            comparison.repair(run, export.settings)
            tell(f"Stored {run.stored} for the workers to repair.")
            if wait:
                reports.wait_for_workers(run, patience, tell)
    if comparison.found or counts["bad"]:
        raise typer.Exit(1)


@app.command()
def validate(
    file: Annotated[str, typer.Argument(metavar="FILE", help=_FILE_HELP)],
    kafka: Annotated[
        bool,
        typer.Option("--kafka", help="Items are Kafka records with headers, as `kcat -J` prints."),
    ] = False,
    values: Annotated[
        bool, typer.Option("--values", help="Show each value as read, personal data included.")
    ] = False,
) -> None:
    """Say how each sample event would be read, or which field is wrong. It needs no server.

    Example: talent-sync validate samples.jsonl
    """
    from admin.actions.importing import tallied_batches
    from admin.actions.validate import describe, kafka_records
    from bridge.imports import files
    from bridge.imports.export import Export
    from runtime.settings import Reading

    counts: Counter[str] = Counter()
    with sources.opened(file) as (stream, name):
        # kcat prints a key's bytes as they are.
        records = files.records(stream, name, "surrogateescape" if kafka else "strict")
        export = Export(name, kafka_records(records) if kafka else records, Reading.load())
        for batch in tallied_batches(export, counts, lambda _: None):
            for each in batch:
                say(f"{each.record.position}: {describe(each.event, values)}")
    say(reports.items_read(counts))
    if counts["bad"]:
        raise typer.Exit(1)

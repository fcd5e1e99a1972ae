"""Defines the commands that read an export: import, verify and validate."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated
from uuid import UUID

import typer

from admin.cli.maintain import BlocksBy
from admin.cli.terminal import AsJson, Patience, Reason, Wait, Yes, confirm, may_ask, note, say
from runtime.errors import MissingSetting, Outage, WrongCall

if TYPE_CHECKING:
    from rich.progress import Progress

    from admin.actions.export_store import Difference
    from admin.actions.importing import Run
    from admin.actions.verify import Comparison
    from bridge.imports.export import Export
    from domain.entries import Arrival
    from runtime.settings import Reading

app = typer.Typer()

_FILE_HELP = "JSON Lines or one JSON array, or - for stdin."
File = Annotated[str | None, typer.Argument(metavar="FILE", help=_FILE_HELP)]
AllowHttp = Annotated[
    bool, typer.Option("--allow-http", help="Send the token unencrypted to another machine.")
]
FromApi = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Read Talent's API, with the token in TALENT_API_TOKEN."),
]


@app.command("import")
def import_(
    file: File = None,
    from_api: FromApi = None,
    allow_http: AllowHttp = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Read it, and write nothing.")] = False,
    wait: Wait = False,
    patience: Patience = 60,
    reason: Reason = None,
) -> None:
    """Load Talent's snapshots through the ordinary rules. Safe beside live traffic, and to repeat.

    Exit 1 if an item is bad, or if --wait finds one refused or still waiting.

    Example: talent-sync import export.jsonl --wait
    """
    from admin.actions.audit import terminal_actor
    from admin.actions.importing import Run

    doubtful = 0
    with _open_export(file, from_api, allow_http, needs_database=not dry_run) as (export, show):
        run = Run("import", export.name, terminal_actor(), reason)
        try:
            for batch in export.batches(_print_bad_item):
                if not dry_run:
                    run.store(batch)
                mismatches = (each.event.mismatch for each in batch)
                doubtful += sum(bool(each and each.absent) for each in mismatches)
                show(export.counts.total())
        except BaseException:
            if run.stored:
                say(f"Stopped after storing {run.stored}. Running it again repeats nothing.")
            raise
    say(_summarise_counts(export.counts))
    if doubtful:
        note(f"Items that lack a field and have an unknown one: {doubtful}. `validate` names both.")
    if dry_run:
        say("Dry run: nothing was written.")
    else:
        say(f"Stored {run.stored} for the workers; {run.known} had been stored before.")
    if (wait and not _wait_for_workers(run, patience, say)) or export.counts["bad"]:
        raise typer.Exit(1)


@app.command()
def verify(
    file: File = None,
    from_api: FromApi = None,
    allow_http: AllowHttp = False,
    repair: Annotated[
        bool, typer.Option("--repair", help="Apply what differs. Absence archives nobody.")
    ] = False,
    only: Annotated[
        list[UUID] | None,
        typer.Option(metavar="ID", help="Look at just this one. It may be repeated."),
    ] = None,
    blocks_by: BlocksBy = "both",
    wait: Wait = False,
    patience: Patience = 60,
    reason: Reason = None,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """List where PIN differs from Talent, and what an import or a repair would do to each person.

    Without --repair it needs only to read, and works before `migrate`, whose --blocks-by it takes.
    Exit 1 on any drift or bad item, even one that --repair goes on to mend.

    Example: talent-sync verify export.jsonl --repair --wait
    """
    from admin.actions.verify import Comparison

    if wait and not repair:
        raise WrongCall("--wait goes with --repair")
    chosen = set(only or ())
    with closing(Comparison(repair, chosen, from_api is not None, blocks_by, note)) as comparison:
        with _open_export(file, from_api, allow_http, comparison.is_migrated) as (export, show):
            for batch in export.batches(_print_bad_item, chosen):
                comparison.add(batch)
                show(export.counts.total())
        report = _print_drift_as_json if as_json else _print_drift
        report(comparison, export.counts)
        if repair:
            from admin.actions.audit import terminal_actor
            from admin.actions.importing import Run

            tell = note if as_json else say
            losing = comparison.people_losing_access()
            tell(f"People who would lose access by this repair: {losing}.")
            if losing and file != "-" and may_ask(yes):
                confirm("Repair?")
            run = Run("repair", export.name, terminal_actor(), reason)
            for batch in comparison.repairs(export.settings):
                run.store(batch)
            tell(f"Stored {run.stored} for the workers to repair.")
            if wait:
                _wait_for_workers(run, patience, tell)
    if comparison.found.total() or export.counts["bad"]:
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
    """Say how each sample event would be read, and draft the settings that fit. It needs no server.

    Example: talent-sync validate samples.jsonl
    """
    from admin.actions.sample_summary import SampleSummary
    from admin.actions.validate import describe, kafka_records
    from bridge.imports import files
    from bridge.imports.export import Export
    from runtime.settings import Reading

    summary = SampleSummary(Reading.load(), values)
    with _open_file(file) as (stream, name):
        # kcat prints a key's bytes as they are.
        records = files.records(stream, name, "surrogateescape" if kafka else "strict")
        export = Export(name, kafka_records(records) if kafka else records, Reading.load())
        for batch in export.batches(on_flaw=lambda _: None):
            for each in batch:
                say(f"{each.record.position}: {describe(each.event, values)}")
                summary.add(each.record, each.event)
    say(_summarise_counts(export.counts))
    for line in summary.lines():
        say(line)
    if export.counts["bad"]:
        raise typer.Exit(1)


@contextmanager
def _open_file(file: str) -> Iterator[tuple[IO[bytes], str]]:
    """Open a file, or stdin for "-". Yield the stream and its name for messages."""
    if file == "-":
        yield sys.stdin.buffer, "stdin"
        return
    name = typer.format_filename(file)
    try:
        stream = Path(file).open("rb")  # noqa: SIM115
    except OSError as error:
        raise WrongCall(f"cannot read {name}: {error.strerror}") from None
    with stream:
        yield stream, name


@contextmanager
def _open_export(
    file: str | None, url: str | None, allow_http: bool, needs_database: bool = True
) -> Iterator[tuple["Export", Callable[[int], None]]]:
    """Open the file or the API. Yield the export, and a function that updates its progress bar."""
    from bridge.imports import files
    from bridge.imports.export import Export

    if (file is None) == (url is None):
        raise WrongCall("give either FILE or --from-api URL")
    with ExitStack() as stack:
        bar = stack.enter_context(_progress_bar())
        task = bar.add_task("Reading", total=None)
        if url is not None:
            from bridge.imports import talent_api

            name = talent_api.checked_url(url, allow_http)
            records = talent_api.records(name)
        else:
            stream, name = stack.enter_context(_open_file(file or ""))
            if file != "-" and (size := os.fstat(stream.fileno()).st_size):
                stream = bar.wrap_file(stream, size, task_id=task)  # type: ignore[arg-type]
            records = files.records(stream, name)
        yield (
            Export(name, records, _reading_settings(needs_database)),
            lambda count: bar.update(task, description=f"{count} read"),
        )


def _reading_settings(needs_database: bool) -> "Reading":
    """Return the settings that the bridge reads with. With no database to ask, use our own."""
    from db import reading_settings
    from db.engine import transaction
    from runtime.settings import Reading

    try:
        with transaction() as connection:
            return reading_settings.in_force(connection)
    except (MissingSetting, Outage):
        if needs_database:
            raise
        return Reading.load()


def _progress_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    hidden = not sys.stderr.isatty()
    console = Console(stderr=True, quiet=hidden)
    return Progress(console=console, transient=True, disable=hidden, redirect_stdout=False)


def _wait_for_workers(run: "Run", patience: float, tell: Callable[[str], None]) -> bool:
    """Wait for the workers, print what they did, and return whether they finished every item."""
    with _progress_bar() as bar:
        task = bar.add_task("Applying", total=run.stored)
        outcomes = run.wait(patience, lambda left: bar.update(task, completed=run.stored - left))
    for action in ("created", "updated", "skipped", "waiting", "refused"):
        found = [each for each in outcomes if each.action == action]
        causes = ", ".join(f"{each.cause} {each.count}" for each in found if each.cause)
        total = sum(each.count for each in found)
        tell(f"  {action:8}{total:8}" + (f"  ({causes})" if causes else ""))
    return not any(each.action in ("waiting", "refused") for each in outcomes)


def _summarise_counts(counts: Counter[str]) -> str:
    kinds = ("tenants", "users", "status_events", "ignored", "bad")
    parts = ", ".join(f"{kind.replace('_', ' ')} {counts[kind]}" for kind in kinds)
    return f"Read {counts.total()}: {parts}."


def _print_bad_item(bad: "Arrival") -> None:
    from admin.actions.validate import describe

    note(f"{bad.record.position}: {describe(bad.event, values=False)}")


def _describe_difference(it: "Difference") -> str:
    versions = [] if it.talent_version is None else [f"Talent v{it.talent_version}"]
    versions += [] if it.pin_version is None else [f"PIN v{it.pin_version}"]
    line = f"{it.drift:8} {it.aggregate_type:6} {it.external_id}  {', '.join(versions)}"
    if it.fields:
        line += f"  {', '.join(it.fields)}"
    if effects := (*it.effects, "stays blocked as adopted") if it.adopted_block else it.effects:
        line += f"  -> {', '.join(effects)}"
    return line


def _print_drift(comparison: "Comparison", counts: Counter[str]) -> None:
    for each in comparison.differences():
        say(_describe_difference(each))
    say(_summarise_counts(counts))
    found = comparison.found
    kinds = [f"{kind} {n}" for kind, n in found.items() if n or kind not in ("ahead", "adopted")]
    say(f"Drift: {', '.join(kinds)}." if found.total() else "No drift.")
    if effects := [f"{name} {count}" for name, count in sorted(comparison.effects.items())]:
        say(f"Effects: {', '.join(effects)}.")
    if comparison.adopted_blocks:
        say(f"Blocked only because they were adopted so: {comparison.adopted_blocks}.")


def _print_drift_as_json(comparison: "Comparison", counts: Counter[str]) -> None:
    """Print one JSON document piece by piece, because there may be a million differences."""
    from msgspec.json import encode

    print('{"items": [', end="")
    for index, each in enumerate(comparison.differences()):
        sys.stdout.write(f"{',' if index else ''}\n {encode(each).decode()}")
    totals = {"read": counts.total(), "bad": counts["bad"], **comparison.found}
    print(f'\n], "counts": {json.dumps(totals)}, "effects": {json.dumps(comparison.effects)}}}')

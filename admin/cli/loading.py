"""Commands that read an export: import, verify and validate."""

import json
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING, Annotated, Any

import typer

from admin.cli.terminal import AsJson, Reason, say
from runtime.errors import WrongCall

if TYPE_CHECKING:
    from rich.progress import Progress

    from admin.actions.importing import Run
    from bridge.exports import Export
    from db.sync.intake import Arrival

app = typer.Typer()

_FILE_HELP = "JSON Lines or one JSON array, or - for stdin."
File = Annotated[str | None, typer.Argument(metavar="FILE", help=_FILE_HELP)]
FromApi = Annotated[
    str | None,
    typer.Option(metavar="URL", help="Read Talent's API, with the token in TALENT_API_TOKEN."),
]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the workers, and say what they did.")]
Patience = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How long --wait bears with no progress.")
]

_DRIFT_KINDS = ("missing", "behind", "differs", "absent")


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
    from admin.actions.audit import os_user
    from admin.actions.importing import Run, counted

    counts: Counter[str] = Counter()
    try:
        with _export(file, from_api) as (export, show):
            run = Run("import", export.name, os_user(), reason)
            for batch in counted(export, counts, _report):
                if not dry_run:
                    run.store(batch)
                show(counts.total())
    except BaseException:
        if counts and run.stored:
            say(f"Stopped after storing {run.stored}. Running it again repeats nothing.")
        raise
    say(_read(counts))
    if dry_run:
        say("Dry run: nothing was written.")
    else:
        say(f"Stored {run.stored} for the workers; {run.known} had been stored before.")
    if (wait and not _follow(run, patience, say)) or counts["bad"]:
        raise typer.Exit(1)


@app.command()
def verify(
    file: File = None,
    from_api: FromApi = None,
    repair: Annotated[
        bool, typer.Option("--repair", help="Apply what differs. Absence archives nobody.")
    ] = False,
    wait: Wait = False,
    patience: Patience = 60,
    reason: Reason = None,
    as_json: AsJson = False,
) -> None:
    """List who is missing in PIN, behind, different, or live in PIN and absent from Talent.

    Exit 1 on any drift or bad item, even one that --repair goes on to mend.

    Example: talent-sync verify export.jsonl --repair --wait
    """
    from admin.actions.audit import os_user
    from admin.actions.importing import Run, counted
    from admin.actions.verify import comparing

    if wait and not repair:
        raise WrongCall("--wait goes with --repair")
    counts: Counter[str] = Counter()
    with comparing(repair) as comparison:
        with _export(file, from_api) as (export, show):
            for batch in counted(export, counts, _report):
                comparison.add(batch)
                show(counts.total())
        found = (_print_json if as_json else _print_lines)(comparison.findings(), counts)
        if repair:
            tell = _to_stderr if as_json else say
            run = Run("repair", export.name, os_user(), reason)
            comparison.repair(run)
            tell(f"Stored {run.stored} for the workers to repair.")
            if wait:
                _follow(run, patience, tell)
    if found or counts["bad"]:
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
    from admin.actions.importing import counted
    from admin.actions.validate import describe, kafka_records
    from bridge import files
    from bridge.exports import Export

    counts: Counter[str] = Counter()
    with _open(file) as (stream, name):
        records = files.records(stream, name)
        export = Export(name, kafka_records(records) if kafka else records)
        for batch in counted(export, counts, lambda _: None):
            for each in batch:
                say(f"{each.position}: {describe(each.event, values)}")
    say(_read(counts))
    if counts["bad"]:
        raise typer.Exit(1)


@contextmanager
def _open(file: str) -> Iterator[tuple[IO[bytes], str]]:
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
def _export(file: str | None, url: str | None) -> Iterator[tuple["Export", Callable[[int], None]]]:
    """The export, and a function that moves its progress bar."""
    from bridge import files, talent_api
    from bridge.exports import Export
    from runtime.settings import Reading

    if (file is None) == (url is None):
        raise WrongCall("give either FILE or --from-api URL")
    Reading.load()
    with ExitStack() as stack:
        bar = stack.enter_context(_bar())
        task = bar.add_task("Reading", total=None)
        if url is not None:
            name = talent_api.address(url)
            records = talent_api.records(name)
        else:
            stream, name = stack.enter_context(_open(file or ""))
            if file != "-" and (size := os.fstat(stream.fileno()).st_size):
                stream = bar.wrap_file(stream, size, task_id=task)  # type: ignore[arg-type]
            records = files.records(stream, name)
        yield Export(name, records), lambda count: bar.update(task, description=f"{count} read")


def _bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    hidden = not sys.stderr.isatty()
    console = Console(stderr=True, quiet=hidden)
    return Progress(console=console, transient=True, disable=hidden, redirect_stdout=False)


def _follow(run: "Run", patience: float, tell: Callable[[str], None]) -> bool:
    """Wait for the workers, print what they did, and return whether they finished every item."""
    with _bar() as bar:
        task = bar.add_task("Applying", total=run.stored)
        outcomes = run.wait(patience, lambda left: bar.update(task, completed=run.stored - left))
    for action in ("created", "updated", "skipped", "waiting", "refused"):
        found = [each for each in outcomes if each.action == action]
        causes = ", ".join(f"{each.cause} {each.count}" for each in found if each.cause)
        total = sum(each.count for each in found)
        tell(f"  {action:8}{total:8}" + (f"  ({causes})" if causes else ""))
    return not any(each.action in ("waiting", "refused") for each in outcomes)


def _read(counts: Counter[str]) -> str:
    kinds = ("tenants", "users", "status_events", "ignored", "bad")
    parts = ", ".join(f"{kind.replace('_', ' ')} {counts[kind]}" for kind in kinds)
    return f"Read {counts.total()}: {parts}."


def _report(bad: "Arrival") -> None:
    from admin.actions.validate import describe

    _to_stderr(f"{bad.position}: {describe(bad.event, values=False)}")


def _to_stderr(line: str) -> None:
    print(line, file=sys.stderr)


def _print_lines(findings: Iterator[dict[str, Any]], counts: Counter[str]) -> int:
    found: Counter[str] = Counter()
    for each in findings:
        found[each["drift"]] += 1
        sides = {"Talent": each["talent_version"], "PIN": each["pin_version"]}
        versions = ", ".join(f"{side} v{at}" for side, at in sides.items() if at is not None)
        line = f"{each['drift']:8} {each['aggregate_type']:6} {each['external_id']}  {versions}"
        say(f"{line}  {', '.join(each['fields'])}".rstrip())
    say(_read(counts))
    kinds = ", ".join(f"{kind} {found[kind]}" for kind in _DRIFT_KINDS)
    say(f"Drift: {kinds}." if found else "No drift.")
    return found.total()


def _print_json(findings: Iterator[dict[str, Any]], counts: Counter[str]) -> int:
    """One document, written as it goes: there may be a million findings."""
    found: Counter[str] = Counter()
    print('{"items": [', end="")
    for each in findings:
        print(",\n" if found else "\n", json.dumps(each), end="")
        found[each["drift"]] += 1
    totals = {"read": counts.total(), "bad": counts["bad"]} | {k: found[k] for k in _DRIFT_KINDS}
    print(f'\n], "counts": {json.dumps(totals)}}}')
    return found.total()

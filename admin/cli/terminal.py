"""Prints results and asks questions. It escapes control characters, because names come from outside."""

import json
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import chain, islice
from typing import Annotated, TypeVar

import typer

Item = TypeVar("Item")

AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Reason = Annotated[str | None, typer.Option(help="Why. It goes into the audit trail.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only say what would be done.")]
Wait = Annotated[bool, typer.Option("--wait", help="Wait for the workers, and say what they did.")]
Patience = Annotated[
    float, typer.Option(min=0, metavar="SECONDS", help="How long --wait bears with no progress.")
]
Confirmation = Annotated[
    str | None, typer.Option(metavar="ID", help="A dry run's, to do only what that run showed.")
]
Since = Annotated[str, typer.Option(metavar="TIME", help="ISO 8601. Without a zone it is UTC.")]
Yes = Annotated[bool, typer.Option("--yes", help="Do not ask, even on a terminal.")]


def group(does: str, example: str) -> typer.Typer:
    """Return a group of commands, such as `dlq`, which prints its help if it is called alone."""
    return typer.Typer(help=f"{does}\n\nExample: talent-sync {example}", no_args_is_help=True)


def may_ask(yes: bool) -> bool:
    """Return whether to ask for confirmation: only on a terminal, and only without --yes."""
    return not yes and sys.stdin.isatty()


def confirm(question: str) -> None:
    """Ask the question, and abort the command unless the answer is yes."""
    typer.confirm(question, abort=True, err=True)


def say(line: str = "") -> None:
    """Print a line of the result to stdout."""
    print(_escaped(line))


def note(line: str) -> None:
    """Print a remark to stderr, so that stdout holds only the result."""
    print(line, file=sys.stderr)


def heading(title: str) -> None:
    typer.secho(f"\n{_escaped(title)}", bold=True)


def table(header: Sequence[str], rows: Iterable[Sequence[object]], indent: str = "") -> None:
    """Print aligned columns. Nothing is cut or wrapped, so that ids can be copied and searched for."""
    cells = ([_cell(value) for value in row] for row in chain([header] if header else [], rows))
    first = list(islice(cells, 10_000))  # Only these set the widths, to limit memory.
    widths = [max(map(len, column)) for column in zip(*first, strict=True)]
    for row in chain(first, cells):
        print(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def fields(values: Mapping[str, object]) -> None:
    """Print names and values in two columns, leaving out each value that is None."""
    table((), [each for each in values.items() if each[1] is not None], indent="  ")


def print_json(value: object) -> None:
    for line in _as_json(value, indent=2).split("\n"):
        say(line)


def _as_json(value: object, indent: int | None = None) -> str:
    import msgspec

    return json.dumps(msgspec.to_builtins(value), ensure_ascii=False, indent=indent)


def start_listing(listed: Iterable[Item], as_json: bool, if_none: str) -> Iterator[Item] | None:
    """Return the items for the caller to print, or None if this function has printed the result.

    It prints the JSON array if `as_json` is set, and `if_none` if there are no items.
    """
    first = next(items := iter(listed), None)
    if first is None:
        say("[]" if as_json else if_none)
        return None
    if not as_json:
        return chain([first], items)
    for index, item in enumerate(chain([first], items)):
        print(",\n " if index else "[\n ", _escaped(_as_json(item)), end="")
    print("\n]")
    return None


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value:%Y-%m-%d %H:%M:%S}Z"
    if isinstance(value, list | tuple):
        value = ", ".join(map(str, value)) or None
    return "-" if value is None else _escaped(str(value))


def _escaped(text: str) -> str:
    """Escape control characters as JSON does, so that printed JSON stays valid."""
    if text.isprintable():
        return text
    return "".join(
        each if each.isprintable() else json.dumps(each)[1:-1].replace("\x7f", r"\u007f")
        for each in text
    )

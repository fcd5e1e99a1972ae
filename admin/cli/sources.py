"""Opens the export that a command names, with a progress bar on a terminal."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

import typer

from runtime.errors import MissingSetting, Outage, WrongCall

if TYPE_CHECKING:
    from rich.progress import Progress

    from bridge.imports.export import Export
    from runtime.settings import Reading


@contextmanager
def opened(file: str) -> Iterator[tuple[IO[bytes], str]]:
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
def export(
    file: str | None, url: str | None, needs_database: bool = True
) -> Iterator[tuple["Export", Callable[[int], None]]]:
    """The export, and a function that moves its progress bar."""
    from bridge.imports import files, talent_api
    from bridge.imports.export import Export

    if (file is None) == (url is None):
        raise WrongCall("give either FILE or --from-api URL")
    with ExitStack() as stack:
        bar = stack.enter_context(progress_bar())
        task = bar.add_task("Reading", total=None)
        if url is not None:
            name = talent_api.address(url)
            records = talent_api.records(name)
        else:
            stream, name = stack.enter_context(opened(file or ""))
            if file != "-" and (size := os.fstat(stream.fileno()).st_size):
                stream = bar.wrap_file(stream, size, task_id=task)  # type: ignore[arg-type]
            records = files.records(stream, name)
        yield (
            Export(name, records, _settings(needs_database)),
            lambda count: bar.update(task, description=f"{count} read"),
        )


def _settings(needs_database: bool) -> "Reading":
    """A dry run needs no server. With one, it reads as the real run would."""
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


def progress_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import Progress

    hidden = not sys.stderr.isatty()
    console = Console(stderr=True, quiet=hidden)
    return Progress(console=console, transient=True, disable=hidden, redirect_stdout=False)

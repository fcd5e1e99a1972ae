"""Gathers the commands, and turns every failure into one line and an exit code."""

import atexit
import gc
import io
import sys
from typing import Annotated

import typer

from admin.cli import (
    conflicts,
    dlq,
    incidents,
    inspecting,
    loading,
    local,
    maintain,
    processes,
    repairs,
    status,
)
from runtime.errors import as_failure

app = typer.Typer(
    help="Keeps PIN's replica of Talent Identity, and republishes each change.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(processes.app)
app.add_typer(status.app)
app.add_typer(inspecting.app)
app.add_typer(dlq.app, name="dlq")
app.add_typer(conflicts.app, name="conflicts")
app.add_typer(incidents.app, name="incidents")
app.add_typer(maintain.app)
app.add_typer(repairs.app)
app.add_typer(loading.app)
app.add_typer(local.app)


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"talent-sync {version('talent-sync')}")
        raise typer.Exit


@app.callback()
def options(
    _version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the release.")
    ] = False,
) -> None:
    """Declare the options that come before any command."""


def main() -> None:
    """Run the command. Print any failure as one line on stderr, and exit with its code."""
    # By default, the collector scans the libraries many times as they load, and again at the exit.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    try:
        sys.exit(app(standalone_mode=False) or 0)
    except typer.Abort:
        sys.exit(1)
    except typer.TyperException as error:  # A wrong call, or the help of a bare group.
        message = error.format_message()
        if not message.startswith("Usage:"):
            message = f"talent-sync: {' '.join(message.split())}"
        print(message, file=sys.stderr)
        sys.exit(error.exit_code)
    except Exception as error:
        failure = as_failure(error)
        print(f"talent-sync: {failure}", file=sys.stderr)
        sys.exit(failure.exit_code)


if __name__ == "__main__":
    main()

"""Gathers the commands, and turns every failure into one line and an exit code."""

import io
import sys

import typer

from admin.cli import loading, local, maintain, operate, roles
from runtime.errors import Failure

app = typer.Typer(
    help="Keeps PIN's replica of Talent Identity, and republishes each change.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.add_typer(roles.app)
app.add_typer(operate.app)
app.add_typer(maintain.app)
app.add_typer(loading.app)
app.add_typer(local.app)


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A name may not fit the locale.
    try:
        app()
    except Exception as error:
        from db.common.engine import as_failure

        failure: Failure = as_failure(error)
        print(f"talent-sync: {failure}", file=sys.stderr)
        sys.exit(failure.exit_code)


if __name__ == "__main__":
    main()

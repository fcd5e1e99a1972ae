"""The `roles` commands, which are about users' roles."""

from typing import Annotated
from uuid import UUID

import typer

from admin.cli.terminal import AsJson, DryRun, Reason, print_json, say

app = typer.Typer(
    help="Give back roles that the sync revoked.\n\nExample: talent-sync roles restore --help",
    no_args_is_help=True,
)


@app.command()
def restore(
    since: Annotated[str, typer.Option(metavar="TIME", help="ISO 8601. Without a zone it is UTC.")],
    ids: Annotated[list[UUID] | None, typer.Argument(metavar="USER_ID", help="Only these.")] = None,
    reason: Reason = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Give each user the roles that it had before the sync first revoked one after that time.

    The user must be in that same company, and not Archived. What people granted or revoked stands.

    Example: talent-sync roles restore --since 2026-12-01T09:30+03:00 --reason "Talent's bad release"
    """
    from admin.actions import audit, role_recovery

    done = role_recovery.restore(ids or (), since, audit.at_the_terminal(), reason, dry_run)
    if as_json:
        print_json(done)
    else:
        say(done.summary)

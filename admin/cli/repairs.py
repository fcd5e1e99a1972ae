"""Defines `erase` and `roles restore`."""

from typing import Annotated
from uuid import UUID

import typer

from admin.cli.acting import AnyAction, acts
from admin.cli.terminal import Since, group

app = typer.Typer()
roles = group("Give back roles that the sync revoked.", "roles restore --help")
app.add_typer(roles, name="roles")


@app.command()
@acts
def erase(
    ids: Annotated[list[UUID], typer.Argument(metavar="USER_ID", help="Archived users.")],
) -> AnyAction:
    """Remove users' names, phones, emails and sign-in secrets. It needs a reason, and cannot be undone.

    Example: talent-sync erase a0000000-0000-4000-8000-000000000001 --reason "request 4021"
    """
    from admin.actions.erasing import Erase

    return Erase(ids)


@roles.command()
@acts
def restore(
    since: Since,
    ids: Annotated[list[UUID] | None, typer.Argument(metavar="USER_ID", help="Only these.")] = None,
) -> AnyAction:
    """Give each user the roles that it had before the sync first revoked one after that time.

    The user must be in that same company, and not Archived. What people granted or revoked stands.

    Example: talent-sync roles restore --since 2026-12-01T09:30+03:00 --reason "Talent's bad release"
    """
    from admin.actions.refusals import checked_time
    from admin.actions.role_recovery import RestoreRoles

    return RestoreRoles(checked_time(since, "since"), ids or ())

"""The commands that show how things stand."""

import typer

from admin.cli import dlq
from admin.cli.terminal import AsJson, heading, print_json, say, table

app = typer.Typer()
app.add_typer(dlq.app, name="dlq")

_NEXT_COMMAND = {
    "pipeline": "doctor",
    "conflicts": "conflicts list",
    "dead_letters": "dlq causes",
    "awaiting_snapshot": "awaiting",
}


@app.command()
def status(as_json: AsJson = False) -> None:
    """Say whether the sync is healthy, how far behind it is, and what needs a person.

    It exits 0 whatever it finds, unless it cannot answer.

    Example: talent-sync status --json
    """
    from admin.actions.status import status as read_status
    from admin.actions.words import counted, duration

    now = read_status()
    if as_json:
        print_json(now)
        return
    say(f"{now.headline}.")
    for finding in now.findings:
        say(f"  - {finding.text} See `talent-sync {_NEXT_COMMAND[finding.subject]}`.")
    heading("Work")
    work = [
        ("Pending", now.pending, now.oldest_pending_seconds),
        ("Waiting to retry", now.waiting, now.oldest_waiting_seconds),
        ("Outbox", now.outbox, now.oldest_unsent_seconds),
        ("Dead letters", now.dead_letters, 0),
        ("Conflicts", now.conflicts, 0),
        ("Awaiting a snapshot", now.awaiting_snapshot, 0),
    ]
    rows = [(name, f"{n:,}", f"oldest {duration(age)}" if age else "") for name, n, age in work]
    table((), rows, indent="  ")
    heading("Roles")
    rows = [
        (
            role.name,
            f"{role.running} running" if role.running else "stopped",
            "" if role.behind is None else f"{counted(role.behind, 'record')} behind",
        )
        for role in now.roles
    ]
    table((), rows, indent="  ")

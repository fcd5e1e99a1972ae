"""Defines the commands that set up, check and repair a deployment."""

import json
from typing import Annotated, Literal
from uuid import UUID

import typer

from admin.cli.acting import print_people
from admin.cli.terminal import AsJson, DryRun, Reason, group, note, print_json
from runtime.errors import WrongCall

app = typer.Typer()
topics = group("Manage the outgoing topics.", "topics create")
app.add_typer(topics, name="topics")


BlocksBy = Annotated[
    Literal["talent", "pin", "both"],
    typer.Option(help="Who blocked the replicas that an older sync has left blocked or archived."),
]


@app.command()
def migrate(
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what it would do. That only reads.")
    ] = False,
    add_columns: Annotated[
        bool,
        typer.Option("--add-columns", help="Add missing columns beside ones that we do not know."),
    ] = False,
    blocks_by: BlocksBy = "both",
    subscribers_ready: Annotated[
        bool,
        typer.Option("--subscribers-ready", help="Logical subscribers can take the new columns."),
    ] = False,
) -> None:
    """Create or upgrade the schemas, and adopt PIN's tables if they are there. Safe to repeat.

    It records the settings COLUMNS and STAMPS, which every role and command then follows.

    Example: talent-sync migrate --dry-run
    """
    from admin.actions import migrating

    options = migrating.Options(dry_run, add_columns, blocks_by, subscribers_ready)
    for line in migrating.migrate(options, note):
        print(line)
    print("Dry run: nothing was changed." if dry_run else "The database is up to date.")


@app.command()
def republish(
    ids: Annotated[
        list[UUID] | None, typer.Argument(metavar="ID", help="Companies and users.")
    ] = None,
    everyone: Annotated[
        bool, typer.Option("--all", help="PIN's own companies and users too, for a new reader.")
    ] = False,
    reason: Reason = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
) -> None:
    """Publish those entities again, or every replica, under a Version above any that it has had.

    It keeps pace with the relay, so live changes pass it. Safe to interrupt and to repeat.

    Example: talent-sync republish --reason "restored last night's backup"
    """
    from admin.actions import audit
    from admin.actions.republish import preview, republish

    if ids and everyone:
        raise WrongCall("give either ids or --all")
    if dry_run:
        plan = preview(ids or (), everyone)
        if as_json:
            print_json(plan)
        else:
            print(f"Would republish companies: {plan.companies}, users: {plan.users}.")
            print_people(plan.people if ids else [])
        return
    done = republish(ids or (), audit.terminal_actor(), reason, note, everyone)
    if as_json:
        print_json(done)
    else:
        counts = f"companies: {done.companies}, users: {done.users}"
        print(f"Republished {counts}. The relay sends them.")
    if done.pending and not ids:
        note(
            f"Events pending: {done.pending}. If a restore is still catching up, run this again when it has."
        )
    for key, refusal in done.refused.items():
        note(f"{key} was not published: {refusal}.")
    raise typer.Exit(bool(done.refused))


@app.command()
def doctor() -> None:
    """Check the settings, connections, schema and topics, and say how to mend what is wrong.

    Exits 1 on a finding. It changes nothing, and prints no secret.

    Example: talent-sync doctor
    """
    from admin.actions.doctor import examine

    checks = examine()
    for check in checks:
        mark, mend = ("FAIL", f" -> {check.mend}") if check.mend else ("ok", "")
        print(f"{mark:<5} {check.subject:<11} {check.says}{mend}")
    raise typer.Exit(any(check.mend for check in checks))


@app.command()
def asyncapi() -> None:
    """Print the AsyncAPI 3 document, with a JSON Schema for every message, in and out.

    Example: talent-sync asyncapi > docs/asyncapi.json
    """
    from admin.asyncapi import document

    print(json.dumps(document(), indent=2))


@topics.command()
def create(
    partitions: Annotated[int, typer.Option(min=1, max=10_000, help="For each new topic.")] = 3,
    replicas: Annotated[
        int | None, typer.Option(min=1, max=100, help="[default: the broker's own]")
    ] = None,
    incoming: Annotated[
        bool, typer.Option("--incoming", help="Talent's topics too, on a broker without Talent.")
    ] = False,
) -> None:
    """Create the outgoing topics, all compacted. Safe to repeat.

    A topic that exists is left as it is, and `doctor` checks its settings.

    Example: talent-sync topics create --partitions 6 --replicas 3
    """
    from runtime import kafka
    from runtime.settings import Topics
    from runtime.topics import create_topics

    settings, errors = Topics.load(), kafka.Errors()
    names = settings.outgoing + (settings.incoming if incoming else [])
    admin = kafka.admin(errors)
    # Asking only for the absent ones lets a repeat succeed without the Create ACL.
    existing = kafka.metadata(admin, errors).topics
    absent = [name for name in names if name not in existing]
    created = absent and create_topics(
        admin, settings, absent, partitions=partitions, replicas=replicas or -1
    )
    for name in names:
        print(f"{name}: {'created' if name in created else 'already there'}")

"""What the upgrade tests see of a deployment. It uses public names only, so any release can answer."""

import json
import subprocess
import sys
from functools import cache

import httpx

from devstack.roles import environment
from tests.support import broker
from tests.support import builders as b
from tests.support.waiting import wait_for

SHARED_TABLES = (
    *("identity.companies", "identity.users", "identity.role_assignments"),
    *("identity.refresh_sessions", "identity.care_tickets", "identity.talent_sync_states"),
    *("news.author_replicas", "news.company_replicas"),
)
COUNTS = ("pending", "waiting", "awaiting_snapshot", "dead_letters", "conflicts", "outbox")

# Starting Python takes far longer than a command does, so one process runs them all.
_RUN_COMMANDS = """
import contextlib, io, json, sys
from admin.cli.main import main
for line in sys.stdin:
    sys.argv[1:] = json.loads(line)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            main()
        except SystemExit as stop:
            assert not stop.code, line
    print(json.dumps(output.getvalue()), flush=True)
"""


def manager(key, version=1, **fields):
    """Return a snapshot of a user who has no phone, unless the fields give one."""
    return b.user(version, id=key, **{"PhoneNumber": None} | fields)


@cache
def _runner(deployment, settings):
    """Start the process that runs a deployment's commands for as long as its settings are these."""
    runner = subprocess.Popen(
        [sys.executable, "-c", _RUN_COMMANDS],
        env=environment(dict(settings)),
        cwd=deployment.folder,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )
    deployment.cleanup.enter_context(runner)
    deployment.cleanup.callback(runner.kill)
    return runner


def run(deployment, *commands):
    """Run each command of the deployment's code with `--json`, and return their answers."""
    runner, answers = _runner(deployment, frozenset(deployment.env.items())), []
    for command in commands:
        print(json.dumps([*map(str, command), "--json"]), file=runner.stdin, flush=True)
        line = runner.stdout.readline()
        assert line, f"{command} failed: see the error stream"
        answers.append(json.loads(json.loads(line)))
    return answers


def wait_for_status(deployment, **expected):
    """Wait until `status` gives these counts."""
    status = {}

    def has_the_counts():
        status.update(*run(deployment, ["status"]))
        return not differences(expected, status)

    try:
        wait_for(has_the_counts)
    except AssertionError as error:
        error.add_note("\n".join(differences(expected, status)))
        raise


def letter_ids(deployment):
    """Return the ids of the open dead letters, by their aggregate's id and their code."""
    [letters] = run(deployment, ["dlq", "list"])
    return {
        (each["external_id"], each["code"].removeprefix("IDENTITY_SYNC_")): each["id"]
        for each in letters
    }


def shared_tables(deployment):
    query = "SELECT coalesce(jsonb_agg(row ORDER BY id), '[]') FROM {} row"
    return {table: deployment.db.value(query.format(table)) for table in SHARED_TABLES}


def reports(deployment, keys, *lists):
    """Return what the CLI says: the status, each of the `lists`, and each aggregate of `keys`."""
    names = ["status", "dlq list", "awaiting", "audit", *lists, *(f"inspect {key}" for key in keys)]
    found = dict(zip(names, run(deployment, *(name.split() for name in names)), strict=True))
    return found | {"status": {name: found["status"][name] for name in COUNTS}}


def original_records(deployment, letters):
    """Reveal the dead letters' bytes and headers. That adds to the audit trail."""
    return run(deployment, *(["dlq", "reveal", each["id"], "--reason", "test"] for each in letters))


def counters(deployment):
    """Run the `api` role for a moment, and return the counters that have counted something."""
    [api] = deployment.start("api")
    lines = httpx.get(f"{api.url}/metrics", timeout=60).raise_for_status().text.splitlines()
    api.kill()
    series = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: value for name, value in series.items() if "_total" in name and float(value)}


def differences(before, after, path=""):
    """List where `after` differs from `before`. It may have more keys, as a release may add columns."""
    if isinstance(before, dict) and isinstance(after, dict):
        parts = [(key, value, after.get(key, "(missing)")) for key, value in before.items()]
    elif isinstance(before, list) and isinstance(after, list) and len(before) == len(after):
        parts = zip(range(len(before)), before, after, strict=True)
    else:
        return [] if before == after else [f"{path}: {before!r} became {after!r}"]
    return [line for key, old, new in parts for line in differences(old, new, f"{path}/{key}")]


def assert_same(before, after):
    __tracebackhide__ = True
    found = differences(before, after)
    assert not found, "\n".join(found)


def messages(deployment):
    """Return every message on PIN's topics."""
    return [each for topic in deployment.topics.outgoing for each in deployment.published(topic)]


def read_again_from_the_start(deployment, **settings):
    """Start a bridge at offset 0, and wait until it has read all of Talent's records."""
    group, ends = deployment.topics.bridge_group, deployment.ends(*deployment.topics.incoming)
    broker.move_offsets(deployment, group, dict.fromkeys(ends, 0))
    deployment.start("bridge", **settings)

    def offsets():
        return {
            (at.topic, at.partition): at.offset for at in broker.group_offsets(deployment, group)
        }

    wait_for(lambda: offsets() == ends)

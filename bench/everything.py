"""How long each command, route and console page takes, at 10,000 and at a million users.

They are listed from the app itself. A new one that needs arguments fails until it has them here.
"""

import json
import re
import shlex
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from datetime import UTC, datetime, timedelta
from functools import partial

from typer.main import get_command

from admin.api.app import create_app
from admin.cli import main
from bench import populating, workloads
from bench.systems import Adopted, Figures, Product, running
from devstack.process import stop_all
from devstack.roles import ROLES
from devstack.stack import Stack

SIZES = (10_000, 1_000_000)

# Each command's arguments, for one or more calls. They run in this order, after those that take none.
_ARGUMENTS = {
    "inspect": ["{user}", "'{phone}'", "{company}"],
    "changes": ["--since {year} --effect blocked --csv"],
    "validate": ["export.jsonl"],
    "verify": ["export.jsonl"],
    "import": ["export.jsonl --dry-run"],
    "republish": ["{user} --reason test"],
    "dlq show": ["{letter}"],
    "dlq reveal": ["{letter} --reason test"],
    "dlq discard": ["{letter} --reason test", "--code HELD --reason test"],
    "dlq replay": ["--code UNKNOWN_ENUM"],
    "conflicts take-number": ["{conflict} --reason test"],
    "erase": ["{archived} --reason test"],
    "roles restore": ["--since {year} --reason test"],
    "incidents show": ["{mass_change}"],
    "incidents accept": ["--kind CONTRADICTION --reason test"],
    "incidents close": ["--kind MASS_CHANGE --reason test"],
    "alive": ["worker"],
}
_LEFT_OUT = {*ROLES, "up", "demo", "send"}  # The roles never end, and the rest are for a trial.

_SEARCHES = ("{user}", "{phone}", "{email}", "req-42", "квартал", "кварталл 7")
_JOURNAL = ["", "?since={year}&effect=blocked", "?effect=erased", "?about={user}"]
_LETTERS = ["?id={letter}"]
_LETTERS += [
    f"?code={code}{rest}" for code in ("UNKNOWN_ENUM", "HELD") for rest in ("", "&preview=all")
]
# What follows a route's path, for one or more calls.
_QUERIES = {
    "/changes": _JOURNAL,
    "/changes.csv": ["?about={user}"],
    "/audit": ["", "?about={user}"],
    "/sync-states": ["", "?status=Conflict"],
    "/do/replay": _LETTERS,
    "/do/discard": _LETTERS,
    "/do/take-number": ["?id={conflict}"],
    "/do/close": ["?kind=CONTRADICTION"],
    "/do/accept": ["?kind=CONTRADICTION"],
    "/do/restore-roles": ["?since={year}", "?since={year}&preview=all"],
    "/do/erase": ["?ids={archived}"],
}
# What `{id}` stands for, by the part of the path before it. Anywhere else it is a user.
_IDS = {"dead-letters": "letter", "conflicts": "conflict", "incidents": "mass_change"}
_IDS |= {"audit": "request", "previews": "preview", "Tenant": "company"}


def _bodies(it: dict[str, str]) -> dict[str, list[dict[str, object]]]:
    """Return what to post, by the last part of a route's path. The commands do what these only preview."""
    dry = {"reason": "test", "dry_run": True}
    return {
        "search": [{"query": each.format(**it)} for each in _SEARCHES],
        "signatures": [{"posts": [{"author_user_id": it["user"]}] * 100}],
        "reveal": [{"reason": "test"}],
        "resolve": [dry | {"action": "replay"}],
        "replay": [dry | {"code": "UNKNOWN_ENUM"}],
        "discard": [dry | {"code": "UNKNOWN_ENUM"}],
        "take-number": [dry],
        "close": [dry | {"kind": "CONTRADICTION"}],
        "accept": [dry | {"kind": "CONTRADICTION"}],
        "restore": [dry | {"since": it["year"]}],
        "erase": [dry | {"user_ids": [it["archived"]]}],
    }


def _examples(system: Product) -> dict[str, str]:
    """Return the ids and texts that the calls name."""

    def first(path: str, field: str = "id") -> str:
        return system.get(f"/api/v1/{path}").json()["items"][0][field]

    user, year = workloads.national(workloads.user(9_999)), datetime.now(UTC) - timedelta(days=365)
    archived = "SELECT max(id::text) FROM identity.users WHERE status = 'Archived' AND email <> ''"
    letter = first("dead-letters?code=UNKNOWN_ENUM")
    system.api.post(f"/api/v1/dead-letters/{letter}/reveal", json={"reason": "test"})
    discard = {"reason": "test", "dry_run": True, "code": "UNKNOWN_ENUM"}
    plan = system.api.post("/api/v1/dead-letters/discard", json=discard).json()
    return {
        "user": user["Payload"]["Id"],
        "phone": user["Payload"]["PhoneNumber"],
        "email": user["Payload"]["Email"],
        "company": workloads.key("company", 0),
        "year": year.date().isoformat(),
        "letter": letter,
        "preview": plan["confirmation"],
        "troubled": first("dead-letters?code=UNKNOWN_ENUM", "external_id"),
        "conflict": first("conflicts"),
        "archived": system.db.value(archived),
        "mass_change": first("incidents?kind=MASS_CHANGE"),
        "request": first("audit"),
    }


def _requests(system: Product, it: dict[str, str]) -> Iterator[tuple[str, Callable[[], object]]]:
    """Yield each route and page with its calls. A console form posts to the same action as the API."""

    def ask(method: str, url: str, **options: object) -> None:
        system.api.request(method, url, follow_redirects=True, **options).raise_for_status()

    for method, path in _routes():
        url = re.sub(r"(\w[\w-]*)/\{id}", lambda at: f"{at[1]}/{{{_IDS.get(at[1], 'user')}}}", path)
        url = re.sub(
            r"\{\w+}/\{id}", "User/{troubled}" if "resolve" in path else "User/{user}", url
        )
        if method == "POST":
            for number, body in enumerate(_bodies(it)[path.rpartition("/")[2]]):
                name = f"POST {url} {_SEARCHES[number] if 'query' in body else ''}".strip()
                yield name, partial(ask, "POST", url.format(**it), json=body)
        elif path == "/search":
            csrf = re.search(r'name="csrf" value="(\w+)"', system.get("/").text)[1]
            for each in _SEARCHES:
                form = {"csrf": csrf, "query": each.format(**it)}
                yield f"/search {each}", partial(ask, "POST", path, data=form)
        else:
            urls = [url + query for query in _QUERIES.get(path.removeprefix("/api/v1"), [""])]
            urls += [url.replace("User/{user}", "Tenant/{company}")] if "aggregates" in url else []
            yield from (
                (each, partial(ask, "GET", each.format(**it))) for each in dict.fromkeys(urls)
            )


def _routes() -> list[tuple[str, str]]:
    app = create_app()
    pages = [("GET", each.path) for each in app.state.pages if "GET" in each.methods]
    paths = app.openapi()["paths"]
    api = [(method.upper(), path) for path, methods in paths.items() for method in methods]
    return api + [page for page in pages if not page[1].startswith("/sign-in/")]


def _commands(system: Product, it: dict[str, str]) -> Iterator[tuple[str, Callable[[], object]]]:
    names = [
        f"{name} {inner}".strip()
        for name, command in get_command(main.app).commands.items()
        for inner in getattr(command, "commands", [""])
    ]
    plain = {name: [""] for name in names if name not in {*_LEFT_OUT, *_ARGUMENTS}}
    for name, calls in (plain | _ARGUMENTS).items():
        for line in (f"{name} {each}".strip() for each in calls):
            yield f"talent-sync {line}", partial(_run, system, *shlex.split(line.format(**it)))


def _run(system: Product, *arguments: str) -> None:
    done = system.deployment.cli(*arguments)
    has_findings = arguments[0] in ("verify", "doctor") and "talent-sync:" not in done.stderr
    assert done.returncode == 0 or has_findings, (arguments, done.stderr, done.stdout[-500:])


def _milliseconds(call: Callable[[], object]) -> float:
    began = time.perf_counter()
    call()
    return (time.perf_counter() - began) * 1000


def time_all(system: Product) -> Figures:
    """Return the median of five calls of each route and page, and the time of one run of each command."""
    it = _examples(system)
    figures = {
        name: statistics.median(_milliseconds(call) for _ in range(5))
        for name, call in _requests(system, it)
    }
    populating.write_export(system.db, system.deployment.folder / "export.jsonl")
    return figures | {name: _milliseconds(call) for name, call in _commands(system, it)}


def everything(stack: Stack) -> Figures:
    figures = {}
    settings = {"retry_base_seconds": 3_600, "retry_max_seconds": 3_600, **workloads.MAPPING}
    with running(stack, Adopted, **settings) as system:
        system.deployment.start("news")
        populating.add_users(system)
        for size in SIZES:
            populating.multiply(system.db, size // populating.USERS)
            populating.add_troubles(system, size // 500)
            figures |= {f"{size}.{name}": value for name, value in time_all(system).items()}
            populating.settle(system)
    return figures


def commands(stack: Stack, users: int = 100_000) -> Figures:
    """Compare `status` and `inspect` with importing their two libraries, and `verify` with `validate`."""

    def ratio(rounds: int, call: Callable[[], object], base: Callable[[], object]) -> float:
        return statistics.median(_milliseconds(call) / _milliseconds(base) for _ in range(rounds))

    def verify(version: int) -> float:
        events = [*workloads.companies(), *(workloads.user(n, version) for n in range(users))]
        lines = (json.dumps(each["Payload"], ensure_ascii=False) + "\n" for each in events)
        (export := system.deployment.folder / "export.jsonl").write_text("".join(lines))
        return ratio(3, run("verify", export), run("validate", export))

    with running(stack) as system:
        system.run_backlog(users, 0)
        run = partial(partial, _run, system)
        libraries = partial(
            subprocess.check_call, [sys.executable, "-c", "import sqlalchemy, psycopg"]
        )
        figures = {
            "status": ratio(9, run("status"), libraries),
            "inspect": ratio(9, run("inspect", "8 (916) 000-79-19"), libraries),
            "verify": verify(1),
        }
        stop_all(system.deployment.processes)
        # This leaves PIN's tables, as before `migrate`.
        system.db.run("DROP SCHEMA sync, ops CASCADE")
        return figures | {"behind": verify(2)}

"""`--help` is quick, and shows how each command is used."""

import re
import subprocess
import sys

import pytest
from typer.main import get_command

from admin.cli.main import app
from devstack.roles import environment

HEAVY = {
    *("alembic", "celery", "confluent_kafka", "fastapi", "httpx2", "jinja2", "jwt", "phonenumbers"),
    *("psycopg", "pydantic", "redis", "sqlalchemy"),
}


def commands(group, prefix="talent-sync"):
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{prefix} {name}")
        else:
            yield f"{prefix} {name}", command


COMMANDS = dict(commands(get_command(app)))


@pytest.mark.parametrize("name", COMMANDS)
def test_a_commands_help_has_an_example_with_its_own_options(name):
    command = COMMANDS[name]
    _, found, example = command.help.partition("Example:")
    options = {option for each in command.params for option in each.opts + each.secondary_opts}

    assert found
    [own] = re.findall(rf"{name}\b[^|)\n]*", example)[:1]
    assert set(re.findall(r"--[a-z-]+", own)) <= options


def test_help_imports_no_heavy_library():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "admin.cli.main", "--help"],
        env=environment({}),
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}

    assert "typer" in imported
    assert imported & HEAVY == set()


def test_status_and_inspect_import_no_library_that_only_the_roles_need():
    modules = "admin.cli.main, admin.actions.status, admin.actions.inspecting"
    program = f"import sys, {modules}; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", program], text=True).split()

    assert HEAVY.intersection(imported) <= {"psycopg", "pydantic", "sqlalchemy"}

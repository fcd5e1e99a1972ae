"""The three faces in this process, on the test's own database."""

import io
import json
import sys
from typing import NamedTuple

import pytest

from admin.cli.main import main
from tests.support import builders as b


class Ran(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def cli(database, capsys, monkeypatch):
    def run(*arguments, stdin=None):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["talent-sync", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", stdin or io.StringIO())
        with pytest.raises(SystemExit) as stop:
            main()
        return Ran(stop.value.code, *capsys.readouterr())

    return run


@pytest.fixture
def conflict(sync, pin):
    """The id of a dead letter: a new manager wants the number of PIN's own investor."""
    pin.add_investor()
    sync.one_by_one(b.tenant(), b.user())
    return pin.letters()[0]["id"]


@pytest.fixture
def trail(database):
    return lambda: database.rows(
        "SELECT actor, action, reason, details FROM sync.audit ORDER BY id"
    )

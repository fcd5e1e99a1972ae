"""The three faces in this process, on the test's own database."""

import io
import json
import re
import sys
from typing import NamedTuple

import pytest
from fastapi.testclient import TestClient

from admin.api.app import create_app
from admin.cli.main import main
from runtime.settings import Settings
from tests.support import builders as b
from tests.support import stored
from tests.support.credentials import SECRET, bearer, token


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
    """Return the id of a dead letter: a new manager wants the number of PIN's own investor."""
    pin.add_investor()
    sync.one_by_one(b.tenant(), b.user())
    return pin.letters()[0]["id"]


@pytest.fixture
def trail(database):
    shown = ("actor", "action", "reason", "details")
    return lambda: [{name: row[name] for name in shown} for row in stored.audit(database)]


@pytest.fixture
def setting(monkeypatch):
    def change(name, value):
        text = value if isinstance(value, str) else json.dumps(value)
        monkeypatch.setenv(f"TALENT_SYNC_{name}", text)
        Settings.load.cache_clear()

    return change


@pytest.fixture
def stranger(database, setting):
    """Return a client of the `api` role that has no token."""
    setting("JWT_SECRET", SECRET)
    with TestClient(create_app(), follow_redirects=False) as client:
        yield client


@pytest.fixture
def api(stranger):
    with TestClient(stranger.app, "http://testserver/api/v1", headers=bearer()) as client:
        yield client


@pytest.fixture
def console(stranger):
    """Return a client that is signed in. `submit` posts a form, and `do` previews and confirms."""

    def do(action, **form):
        preview = client.submit(f"/do/{action}", **form)
        found = re.search(r'name="confirmation" value="([^"]+)"', preview.text)
        return client.submit(f"/do/{action}", confirmation=found[1], **form) if found else preview

    with TestClient(stranger.app) as client:
        overview = client.post("/sign-in", data={"token": token()}).text
        client.csrf = re.search(r'name="csrf" value="(\w+)"', overview)[1]
        client.submit = lambda path, **form: client.post(path, data={"csrf": client.csrf} | form)
        client.do = do
        yield client

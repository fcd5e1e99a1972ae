"""The sync tells a refused row from an outage, whatever language PostgreSQL speaks."""

import pytest

from db.bulk import run
from db.engine import transaction
from db.errors import Refused
from devstack.postgres import Postgres
from runtime.errors import Outage
from tests.support import builders as b
from tests.support import stored, triggers
from tests.support.database import Database, create_database
from tests.support.inline import InlineSync


@pytest.fixture(scope="module")
def russian_server(tmp_path_factory):
    """Run a server whose messages are in Russian in any session whose `lc_messages` is not C."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LANGUAGE", "ru")
        server = Postgres(tmp_path_factory.mktemp("russian"), settings=["--lc_messages=C"]).start()
    yield server
    server.stop()


@pytest.fixture
def russian(russian_server, setting):
    """Return a database whose messages are in Russian, and name its tables with no schema."""
    db = Database(create_database(russian_server))
    db.set_defaults(lc_messages="'C.UTF-8'", search_path="sync, identity, public")
    setting("DATABASE_URL", db.url)
    with pytest.raises(Refused) as refusal, transaction() as connection:
        run(connection, "SELECT no_such_column")
    if str(refusal.value).isascii():
        pytest.skip("this PostgreSQL has no Russian messages")
    yield db
    db.close()


@pytest.mark.parametrize("sqlstate", ["P0001", "23514", "42P01", "53100", "08006"])
def test_in_any_language_a_row_that_a_trigger_refuses_holds_up_no_other(russian, sqlstate):
    sync, keys = InlineSync(russian), [b.new_id() for _ in range(100)]
    sync.together(b.tenant(), *[b.user(id=key, PhoneNumber=None) for key in keys])
    triggers.add_veto(russian, f"NEW.id = '{keys[30]}'", f"RAISE SQLSTATE '{sqlstate}'")

    sync.together(*[b.user_blocked(2, key) for key in keys])

    assert russian.value("SELECT count(*) FROM identity.users WHERE status = 'Blocked'") == 99
    [entry] = stored.open_entries(russian)
    assert entry["error"].endswith("in the function veto")


def test_in_any_language_a_full_disk_is_an_outage_that_uses_no_retry(russian):
    sync = InlineSync(russian)
    sync.together(b.tenant(), b.user())
    triggers.add_veto(
        russian, f"NEW.id = '{b.USER}'", "COPY (SELECT repeat('x', 99999)) TO '/dev/full'"
    )

    with pytest.raises(Outage, match="DiskFull"):
        sync.together(b.user_blocked(2))

    [entry] = stored.open_entries(russian)
    assert (entry["state"], entry["attempts"]) == ("pending", 0)

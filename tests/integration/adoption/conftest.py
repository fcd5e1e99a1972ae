import pytest

from tests.support import older_sync


@pytest.fixture
def database_url(empty_database_url):
    """Make every fixture of these tests start from a database that is not migrated."""
    return empty_database_url


@pytest.fixture
def pins(database, setting):
    """Create PIN's tables as an older sync has left them, and describe them as the manual does."""
    older_sync.create(database)
    for name, value in older_sync.SETTINGS.items():
        setting(name, value)
    return database


@pytest.fixture
def bridged(pins):
    pins.run(older_sync.page_sql("bridge_role") + "; RESET lock_timeout")
    return pins


@pytest.fixture
def migrate(cli):
    def run(*options):
        ran = cli("migrate", *options)
        assert ran.code == 0, ran.err
        return ran.out

    return run


@pytest.fixture
def refusal(cli, database):
    """Return a function that gives what `migrate` says as it refuses, having changed nothing."""

    def run(*options):
        objects = "SELECT (SELECT count(*) FROM pg_attribute) + (SELECT count(*) FROM pg_trigger)"
        before = database.value(objects)
        ran = cli("migrate", *options)
        assert (ran.code, database.value(objects)) == (1, before), ran.out + ran.err
        return ran.err

    return run

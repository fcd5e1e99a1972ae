import pytest

from tests.support import builders as b
from tests.support.pin import Pin
from tests.support.waiting import wait_for


@pytest.fixture
def managers(deployment):
    """Return a function that sends so many new users, and gives their ids once they have rows."""

    def add(count, **fields):
        keys = [b.new_id() for _ in range(count)]
        deployment.send(b.tenant())
        wait_for(Pin(deployment.db).company)
        deployment.send(*[b.user(id=key, PhoneNumber=b.new_phone(), **fields) for key in keys])
        query = "SELECT count(*) FROM identity.users WHERE id::text = ANY(:keys)"
        wait_for(lambda: deployment.db.value(query, keys=keys) == count)
        return keys

    return add


@pytest.fixture
def blocked(deployment):
    return lambda: deployment.db.value(
        "SELECT count(*) FROM identity.users WHERE status = 'Blocked'"
    )


@pytest.fixture
def status(deployment):
    return lambda: deployment.answer("status")


@pytest.fixture
def server_log(deployment):
    """Return a function that gives what PostgreSQL has logged since the test began."""
    start = deployment.postgres.log.stat().st_size
    return lambda: deployment.postgres.log.read_bytes()[start:].decode()


@pytest.fixture
def limited(deployment):
    """Have the roles connect with only the privileges that they need, and return that user's name."""
    name, url = deployment.db.add_user()
    schemas = "identity, sync, ops, news"
    deployment.db.run(f"""
        GRANT USAGE ON SCHEMA {schemas} TO {name};
        GRANT ALL ON ALL TABLES IN SCHEMA {schemas} TO {name}
    """)
    deployment.env["TALENT_SYNC_DATABASE_URL"] = url
    return name

import pytest

from tests.support import builders as b
from tests.support.waiting import wait_for


@pytest.fixture
def managers(deployment, pin):
    """Return a function that sends so many new users, and gives their ids once they have rows."""

    def add(count):
        keys = [b.new_id() for _ in range(count)]
        deployment.send(b.tenant())
        wait_for(pin.company)
        deployment.send(*[b.manager(key) for key in keys])
        wait_for(lambda: pin.count_users("id::text = ANY(:keys)", keys=keys) == count)
        return keys

    return add


@pytest.fixture
def blocked(deployment, pin):
    """Return a function that counts the blocked users."""
    return lambda: pin.count_users("status = 'Blocked'")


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

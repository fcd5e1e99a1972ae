import json
import secrets

import pytest
from sqlalchemy import make_url

from tests.support import builders as b
from tests.support.pin import Pin
from tests.support.waiting import wait_for


@pytest.fixture
def managers(deployment):
    """Sends so many new users of one company, and returns their ids once they have rows."""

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
    return lambda: json.loads(deployment.cli("status", "--json").stdout)


@pytest.fixture
def server_log(deployment):
    """What PostgreSQL has logged since the test began."""
    start = deployment.postgres.log.stat().st_size
    return lambda: deployment.postgres.log.read_bytes()[start:].decode()


@pytest.fixture
def limited(deployment):
    """A database user who is no superuser, with every privilege that the sync needs."""
    name, password = f"sync_{secrets.token_hex(4)}", secrets.token_hex(8)
    schemas = "identity, sync, ops, news"
    deployment.db.run(f"""
        CREATE ROLE {name} LOGIN PASSWORD '{password}';
        GRANT USAGE ON SCHEMA {schemas} TO {name};
        GRANT ALL ON ALL TABLES IN SCHEMA {schemas} TO {name}
    """)
    url = make_url(deployment.db.url).set(username=name, password=password)
    deployment.env["TALENT_SYNC_DATABASE_URL"] = url.render_as_string(hide_password=False)
    return name

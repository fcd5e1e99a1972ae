"""An error is an outage only if it would strike any row alike. Either way its cause is named."""

import pytest

from tests.support import builders as b
from tests.support import stored, triggers
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

QUICK = {"retry_base_seconds": 0.05, "retry_attempts": 1}


def raising(sqlstate):
    return f"RAISE EXCEPTION 'no to %', NEW.phone_number USING ERRCODE = '{sqlstate}'"


@pytest.mark.parametrize("sqlstate", ["42501", "42P01", "57P01"])
def test_a_trigger_that_refuses_one_user_costs_only_that_user(
    deployment, pin, managers, blocked, sqlstate
):
    deployment.start("bridge", "worker", "beat", **QUICK)
    keys = managers(300)
    triggers.add_veto(deployment.db, f"NEW.id = '{keys[150]}'", raising(sqlstate))

    deployment.send(*[b.user_blocked(2, key) for key in keys])

    wait_for(lambda: blocked() == 299, 30)
    [letter] = wait_for(lambda: deployment.answer("dlq", "list"))
    assert (letter["external_id"], letter["code"]) == (keys[150], "IDENTITY_SYNC_INTERNAL")
    assert "veto" in letter["error"]
    assert pin.user(keys[150])["phone_number"] not in deployment.logs() + letter["error"]


def test_a_statement_timeout_that_one_user_meets_costs_only_that_user_and_is_named(
    deployment, limited, managers, blocked
):
    deployment.db.run(f"ALTER ROLE {limited} SET statement_timeout = '1s'")
    deployment.start("bridge", "worker", "beat", retry_base_seconds=300)
    keys = managers(120)
    triggers.add_veto(deployment.db, f"NEW.id = '{keys[0]}'", "PERFORM pg_sleep(5)")

    deployment.send(*[b.user_blocked(2, key) for key in keys])

    wait_for(lambda: blocked() == 119, 40)
    wait_for(lambda: "statement_timeout" in deployment.cli("status").stdout)
    assert "statement_timeout" in deployment.cli("doctor").stdout


@pytest.mark.parametrize(
    ("breaks", "mends", "named"),
    [
        (
            "REVOKE UPDATE ON identity.refresh_sessions FROM {user}",
            "GRANT UPDATE ON identity.refresh_sessions TO {user}",
            "permission denied for table refresh_sessions",
        ),
        (None, "DROP TRIGGER veto ON identity.users", "in the function veto"),
    ],
    ids=["a revoked privilege", "a trigger that refuses everyone"],
)
def test_a_refusal_of_any_row_is_a_named_outage_that_uses_no_attempt(
    deployment, limited, managers, blocked, status, breaks, mends, named
):
    deployment.start("bridge", "worker", "beat", "news", **QUICK)
    keys = managers(20)
    if breaks:
        deployment.db.run(breaks.format(user=limited))
    else:
        triggers.add_veto(deployment.db, "true", raising("P0001"))

    deployment.send(*[b.user_blocked(2, key) for key in keys])

    wait_for(lambda: named in deployment.cli("status").stdout, 30)
    doctor = deployment.cli("doctor")
    assert (status()["healthy"], doctor.returncode, named in doctor.stdout) == (False, 1, True)
    deployment.db.run(mends.format(user=limited))
    stored.make_tasks_look_lost(deployment.db)
    wait_for(lambda: blocked() == 20)
    assert (deployment.answer("dlq", "list"), '"waiting"' in deployment.logs()) == ([], False)

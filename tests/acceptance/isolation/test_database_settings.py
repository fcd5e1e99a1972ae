"""PostgreSQL is set up differently from ours, and the sync stays right or says why it cannot."""

import pytest

from tests.support import builders as b
from tests.support import stored
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow


def test_other_date_and_string_styles_change_nothing(deployment, pin):
    deployment.db.set_defaults(datestyle="German", standard_conforming_strings="off")
    deployment.db.engine.dispose()
    deployment.start("bridge", "worker", "beat", "news")

    pin.add_investor(b.OTHER_PHONE)  # PIN's own session has those settings too.
    deployment.send(b.tenant(), b.user())
    wait_for(pin.user)
    deployment.send(b.user(2, PhoneNumber=b.OTHER_PHONE, Status="Blocked"))

    wait_for(lambda: deployment.db.value("SELECT status FROM news.author_replicas") == "Blocked")
    assert wait_for(pin.letter_codes) == ["PHONE_CONFLICT"]
    for command in (["status"], ["inspect", b.USER], ["dlq", "list"], ["doctor"]):
        assert deployment.cli(*command).stderr == ""
    assert '"outage"' not in deployment.logs()


def test_row_level_security_is_an_outage_that_names_the_policy(deployment, limited, pin, managers):
    deployment.start("bridge", "worker", "beat")
    [key] = managers(1)
    pin.sign_in(key)
    deployment.db.run("""
        ALTER TABLE identity.refresh_sessions ENABLE ROW LEVEL SECURITY;
        CREATE POLICY own_sessions ON identity.refresh_sessions
        USING (user_id::text = current_setting('pin.user', true))
    """)

    deployment.send(b.user_blocked(2, key))

    named = "identity.refresh_sessions (policy own_sessions)"
    wait_for(lambda: named in deployment.cli("status").stdout)
    doctor = deployment.cli("doctor")
    assert doctor.returncode == 1
    assert named in doctor.stdout
    assert pin.user(key)["status"] == "Active"
    deployment.db.run(f"ALTER ROLE {limited} BYPASSRLS")
    stored.make_tasks_look_lost(deployment.db)
    wait_for(lambda: pin.user(key)["status"] == "Blocked")
    assert (pin.sessions(key), pin.letters()) == (["Revoked"], [])


@pytest.mark.parametrize("privileged", [True, False])
def test_the_slow_query_log_gets_no_personal_data_or_doctor_says_what_to_set(
    request, deployment, pin, server_log, privileged
):
    deployment.db.set_defaults(log_min_duration_statement=0)
    if not privileged:
        user = request.getfixturevalue("limited")
        doctor = deployment.cli("doctor")
        assert (doctor.returncode, "SET log_parameter_max_length = 0" in doctor.stdout) == (1, True)
        deployment.db.run(f"ALTER ROLE {user} SET log_parameter_max_length = 0")
    deployment.start("bridge", "worker")

    deployment.send(b.tenant(), b.user())

    email = wait_for(pin.user)["email"]
    assert [deployment.cli(*each).returncode for each in (["inspect", email], ["doctor"])] == [0, 0]
    assert "sync.write_quietly" in server_log()
    assert [each for each in (b.PHONE[2:], email) if each in server_log()] == []


def test_a_rotated_password_in_the_secrets_folder_is_taken_up(deployment, limited, pin, tmp_path):
    redis, number = deployment.redis, deployment.env["TALENT_SYNC_REDIS_URL"].rpartition("/")[2]
    place = deployment.db.url.partition("@")[2]

    def set_passwords(password):
        deployment.db.run(f"ALTER ROLE {limited} PASSWORD '{password}'")
        redis.execute_command(
            "ACL SETUSER", limited, "reset", "on", f">{password}", "~*", "&*", "+@all"
        )

    def write_files(password):
        for name, url in {
            "DATABASE_URL": f"postgresql://{limited}:{password}@{place}",
            "REDIS_URL": f"redis://{limited}:{password}@127.0.0.1:{deployment.redis_server.port}/{number}",
        }.items():
            (tmp_path / f"TALENT_SYNC_{name}").write_text(url)

    set_passwords("old")
    write_files("old")
    roles = ("bridge", "worker", "beat", "news")
    deployment.start(*roles, secrets_dir=tmp_path, database_url=None, redis_url=None)
    set_passwords("new")
    redis.client_kill_filter(user=limited)
    deployment.db.run(
        f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{limited}'"
    )
    deployment.send(b.tenant(), b.user())
    wait_for(
        lambda: all("outage" in deployment.logs(role) for role in ("bridge", "worker", "beat"))
    )

    write_files("new")

    wait_for(lambda: deployment.db.value("SELECT count(*) FROM news.author_replicas"))
    wait_for(lambda: "resumed" in deployment.logs("beat"))


def test_events_flow_after_a_logical_upgrade_has_restarted_the_sequences(deployment, limited, pin):
    def unknown_type():
        return b.tenant(id=b.new_id(), Type="Bank")

    roles = deployment.start("bridge", "worker")
    deployment.send(unknown_type(), unknown_type(), b.tenant(), b.user())
    wait_for(lambda: len(pin.letters()) == 2 and pin.user() and pin.quiet())
    for role in roles:
        role.stop()
    stored.restart_sequences(deployment.db)
    doctor = deployment.cli("doctor")
    assert (doctor.returncode, "sync.queue_id_seq is behind" in doctor.stdout) == (1, True)
    deployment.send(unknown_type(), b.user_blocked(2))

    deployment.start("bridge", "worker")

    wait_for(lambda: len(pin.letters()) == 3 and pin.user()["status"] == "Blocked" and pin.quiet())
    assert deployment.cli("dlq", "discard", "--all", "--yes", "--reason", "x").returncode == 0
    assert (pin.letters(), deployment.cli("doctor").returncode) == ([], 0)


def test_events_that_were_stored_under_used_ids_can_be_closed(sync, pin, database, cli):
    sync.together(*[b.tenant(id=b.new_id(), Type="Bank") for _ in range(3)])
    stored.restart_sequences(database)
    sync.store(b.tenant(), b.tenant(2, Type="Bank"), b.tenant_blocked(3))
    stored.set_queue_sequence(database, 100)

    sync.work()
    sync.retry()

    assert (pin.company()["status"], pin.letter_codes()) == ("Suspended", ["UNKNOWN_ENUM"] * 4)
    assert cli("dlq", "discard", "--all", "--yes", "--reason", "x").code == 0
    assert stored.open_entries(database) == []

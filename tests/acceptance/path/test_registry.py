"""Avro and Protobuf through real processes."""

import json
import subprocess

from tests.support import builders as b
from tests.support import serializers as s
from tests.support import stored
from tests.support.deployment import ONLY_THE_DATABASE
from tests.support.registry import PASSWORD
from tests.support.waiting import wait_for


def send(deployment, value, key=b.USER):
    deployment.send_raw(deployment.topics.users_topic, key, value)


def test_an_outage_of_the_registry_ends_by_itself_and_a_bare_shell_mends_a_letter(
    deployment, pin, registry, write
):
    values = [write(b.user()), write(b.user(2, PhoneNumber="12")), write(b.user_blocked(3))]
    registry.failure = 401
    deployment.start("worker", "beat")
    deployment.start("bridge", **registry.settings)
    deployment.send(b.tenant())
    wait_for(pin.company)
    for value in values:
        send(deployment, value)
    wait_for(lambda: "schema registry refused the credentials" in deployment.cli("status").stdout)
    doctor = deployment.cli("doctor", **registry.settings)
    assert (doctor.returncode, "refused the credentials" in doctor.stdout) == (1, True)
    assert (pin.user(), pin.letters()) == ({}, [])

    registry.failure = None
    wait_for(lambda: pin.user().get("status") == "Blocked")
    assert "registry" in deployment.cli("doctor", **registry.settings).stdout
    [letter] = pin.letters()
    assert deployment.cli("dlq", "replay", letter["id"], **ONLY_THE_DATABASE).returncode == 0
    stored.make_tasks_look_lost(deployment.db)
    assert "PhoneNumber" in wait_for(pin.letters)[0]["error"]

    reveal = ("dlq", "reveal", letter["id"], "--reason", "test")
    body = deployment.cli(*reveal, **ONLY_THE_DATABASE).stdout
    assert json.loads(body)
    (deployment.folder / "body.json").write_text(body.replace('"12"', f'"{b.OTHER_PHONE}"'))
    done = deployment.cli("dlq", "replay", letter["id"], "--body", "body.json", **ONLY_THE_DATABASE)
    assert done.returncode == 0, done.stderr
    stored.make_tasks_look_lost(deployment.db)
    wait_for(lambda: pin.user()["phone_number"] == b.OTHER_PHONE)

    dump = subprocess.check_output(
        [deployment.postgres.programs / "pg_dump", pin.db.url], text=True
    )
    assert PASSWORD not in dump + deployment.logs() + doctor.stdout


def test_with_no_registry_the_letter_names_the_setting_and_a_replay_reads_it_once_set(
    deployment, pin, registry
):
    [bridge, *_] = deployment.start("bridge", "worker", "beat")
    deployment.send(b.tenant())
    send(deployment, s.avro(registry.client())(b.user()))
    other = b.user(id=b.OTHER_USER, PhoneNumber=None)
    send(deployment, s.protobuf(registry.client())(other), b.OTHER_USER)
    wait_for(lambda: len(pin.letters()) == 2)
    assert all("SCHEMA_REGISTRY_URL" in each["error"] for each in pin.letters())

    deployment.cli("dlq", "replay", pin.letters()[0]["id"], **registry.settings)
    wait_for(lambda: pin.user() or pin.user(b.OTHER_USER))

    bridge.stop()
    deployment.start("bridge", **registry.settings)
    assert deployment.cli("dlq", "replay", "--all", **ONLY_THE_DATABASE).returncode == 0
    stored.make_tasks_look_lost(deployment.db)
    wait_for(lambda: pin.user() and pin.user(b.OTHER_USER) and not pin.letters())


def test_a_refused_schema_makes_one_dead_letter_which_a_replay_mends(deployment, pin, registry):
    value = s.protobuf(registry.client())(b.user(id=b.OTHER_USER, PhoneNumber=None))
    registry.refused[int.from_bytes(value[1:5])] = 500
    deployment.start("bridge", "worker", "beat", **registry.settings)
    deployment.send(b.tenant(), b.user())
    wait_for(pin.user)
    send(deployment, value)  # Under the same key, so the block is behind it.
    deployment.send(b.user_blocked(2))

    wait_for(lambda: pin.user()["status"] == "Blocked")
    [letter] = pin.letters()
    assert "HTTP 500" in letter["error"]

    registry.refused.clear()
    assert deployment.cli("dlq", "replay", letter["id"], **registry.settings).returncode == 0
    wait_for(lambda: pin.user(b.OTHER_USER) and not pin.letters())


def test_wrong_options_are_refused_at_the_start_and_by_doctor(deployment, registry):
    settings = registry.settings | {"schema_registry_options": {"basic.auth.userinfo": PASSWORD}}
    for command in ("bridge", "doctor"):
        done = deployment.cli(command, **settings)
        said = done.stdout + done.stderr
        assert done.returncode and "basic.auth.userinfo" in said and PASSWORD not in said

"""A record reads the same whoever reads it."""

import json
from uuid import UUID

from tests.support import builders as b
from tests.support import stored
from tests.support.deployment import ONLY_THE_DATABASE
from tests.support.waiting import wait_for

NUMBERS = {"Status": {"1": "Active"}}


def letters(deployment):
    return {each["code"]: each["id"] for each in deployment.answer("dlq", "list")}


def test_a_wrong_mapping_is_refused_at_the_start_and_by_doctor(deployment):
    for command in ("bridge", "api", "doctor"):
        done = deployment.cli(command, fields={"User": {"Surname": "LastName"}})
        assert done.returncode == (1 if command == "doctor" else 2)
        said = done.stdout + done.stderr
        assert "TALENT_SYNC_FIELDS is wrong: User has no field 'Surname'" in said


def test_a_renamed_field_is_kept_and_a_replay_applies_it_once_the_bridge_maps_it(deployment, pin):
    bridge, *_ = deployment.start("bridge", "worker", "beat")
    deployment.send(b.tenant(), b.user())
    wait_for(pin.user)
    deployment.send(b.user(2, FullName={"FirstName": "Вера", "Surname": "Примерова"}))
    wait_for(lambda: pin.letter_codes() == ["UNKNOWN_FIELD"])
    assert pin.user()["last_name"] == "Образцова"
    block = b.user_blocked(3) | {"Payload": {"UserId": b.USER, "Version": 3}}
    deployment.send_raw(deployment.topics.users_topic, UUID(b.USER).bytes, json.dumps(block))
    wait_for(lambda: pin.user()["status"] == "Blocked")

    bridge.stop()
    deployment.start("bridge", fields={"User": {"FullName.LastName": "FullName.Surname"}})
    assert deployment.cli("dlq", "replay", "--all").returncode == 0
    wait_for(lambda: pin.user()["last_name"] == "Примерова")
    assert (pin.user()["status"], pin.letters()) == ("Blocked", [])


def test_a_shell_with_only_the_database_reads_as_the_bridge_does(deployment, pin):
    pin.add_investor()
    deployment.start("bridge", enum_numbers=NUMBERS)
    deployment.start("worker", "beat", retry_attempts=0)
    deployment.send(b.tenant())
    wait_for(pin.company)
    early = b.user(id=b.OTHER_USER, Status=1, TenantId=b.OTHER_COMPANY, PhoneNumber=None)
    deployment.send(b.user(Status=1), early)
    before = wait_for(lambda: len(found := letters(deployment)) == 2 and found)

    assert deployment.cli("dlq", "replay", "--all", **ONLY_THE_DATABASE).returncode == 0
    stored.make_tasks_look_lost(deployment.db)
    wait_for(lambda: len(letters(deployment)) == 2)
    assert letters(deployment) == before

    conflict = before["IDENTITY_SYNC_PHONE_CONFLICT"]
    take = ("conflicts", "take-number", conflict, "--reason", "ok")
    assert deployment.cli(*take, **ONLY_THE_DATABASE).returncode == 0
    stored.make_tasks_look_lost(deployment.db)
    deployment.send(b.tenant(id=b.OTHER_COMPANY))
    wait_for(lambda: pin.user().get("phone_number") == b.PHONE and pin.user(b.OTHER_USER))

    (export := deployment.folder / "export.json").write_text(json.dumps(b.user(2, Status=1)))
    assert deployment.cli("import", export, "--dry-run", **ONLY_THE_DATABASE).returncode == 0
    assert deployment.cli("import", export).returncode == 0
    wait_for(lambda: pin.user()["replica_version"] == 2)
    assert "UNKNOWN_ENUM" not in deployment.cli("verify", export, **ONLY_THE_DATABASE).stderr


def test_a_command_takes_from_the_bridge_only_what_it_does_not_set_itself(deployment, pin):
    deployment.start("bridge", "worker", phone_region="DE", enum_numbers=NUMBERS)
    deployment.send(b.tenant(), b.user(Status=2, PhoneNumber="030 5550142"))
    wait_for(lambda: letters(deployment))

    deployment.cli("dlq", "replay", "--all", enum_numbers={"Status": {"2": "Blocked"}})

    row = wait_for(pin.user)
    assert (row["status"], row["phone_number"]) == ("Blocked", "+49305550142")

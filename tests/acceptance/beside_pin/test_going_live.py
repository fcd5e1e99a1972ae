"""The page "Going live", command by command, and the example consumer on the topics that it leaves."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from confluent_kafka import Consumer, TopicPartition

from tests.support import builders as b
from tests.support import older_sync as old
from tests.support import stored
from tests.support.pin import Pin
from tests.support.released import ROOT
from tests.support.waiting import wait_for

pytestmark = pytest.mark.slow

SECTIONS = dict(re.findall(r"^## (.+?)\n(.*?)(?=^## |\Z)", old.PAGE, re.DOTALL | re.MULTILINE))
STEPS = list(SECTIONS)[: list(SECTIONS).index("Roll back")]


def follow(deployment, section):
    """Run the section's commands. Each must print the page's lines, and fail only if those say so."""
    blocks = re.findall(r"^```(\w+)\n(.*?)```", SECTIONS[section], re.DOTALL | re.MULTILINE)
    for language, block in blocks:
        if language == "sql":
            deployment.db.run(block + "\n; RESET lock_timeout")
        elif roles := re.findall(r"talent-sync (\w+) &", block):
            deployment.start(*roles, columns=None, stamps=None)
        elif language == "sh":
            deployment.env |= dict(
                word.split("=", 1) for word in shlex.split(block) if word != "export"
            )
        for command, *lines in (step.splitlines() for step in re.split(r"(?m)^\$ ", block)[1:]):
            done = deployment.cli(*shlex.split(command)[1:])
            said = done.stdout + done.stderr
            assert set(lines) <= set(said.splitlines()), said
            assert done.returncode == any("->" in it or "cannot" in it for it in lines), said


def read_as_the_older_sync(deployment, events):
    """Leave events on Talent's topics, and the group's offsets after them."""
    deployment.send(*events)
    settings = {
        "bootstrap.servers": deployment.kafka.bootstrap_servers,
        "group.id": deployment.topics.bridge_group,
    }
    consumer, ends = Consumer(settings), deployment.ends(*deployment.topics.incoming)
    consumer.commit(
        offsets=[TopicPartition(*place, end) for place, end in ends.items()], asynchronous=False
    )
    consumer.close()


def test_the_page_leads_from_pins_tables_to_a_running_sync_and_back(unmigrated):
    deployment, db, pin = unmigrated, unmigrated.db, Pin(unmigrated.db)
    old.create(db)
    old.write_export(deployment.folder / "export.jsonl", old.talent_now())
    before = {row["id"]: row for row in db.rows("SELECT * FROM identity.users")}
    history = [
        b.tenant(5),
        old.user(old.SAME, 3),
        b.user_blocked(4, old.SAME),
        old.user(old.SAME, 5),
    ]
    read_as_the_older_sync(deployment, history)

    for section in STEPS:
        follow(deployment, section)
        if section == "Migrate":  # The older sync still runs, and applies a block.
            read_as_the_older_sync(deployment, [b.user_blocked(6, old.BLOCKED)])
            block = (
                "UPDATE identity.users SET status = 'Blocked', replica_version = 6 WHERE id = :id"
            )
            db.run(block, id=old.BLOCKED)
        elif section == "Start":
            wait_for(lambda: stored.count_finished(db) == len(history) + 1)
            assert (pin.user(old.SAME)["version"], pin.sessions(old.SAME)) == (12, ["Active"])
            assert pin.user(old.BLOCKED)["talent_status"] == "Blocked"

    def is_unblocked_in_news():
        author, version = pin.author(old.WAS_BLOCKED), pin.user(old.WAS_BLOCKED)["version"]
        return (author.get("status"), author.get("source_version")) == ("Active", version)

    wait_for(is_unblocked_in_news)
    wait_for(lambda: pin.author(old.RENAMED)["display_name"] == "Образец Новая" and pin.quiet())
    assert pin.incidents() == pin.letters() == []

    consumer = [sys.executable, ROOT / "examples/consumer.py", deployment.kafka.bootstrap_servers]
    picture = json.loads(
        subprocess.check_output([*consumer, *deployment.topics.outgoing], timeout=60)
    )
    users = {str(row["id"]): row for row in db.rows("SELECT * FROM identity.users")}
    consumed = {}
    for id, user in picture["users"].items():
        roles = [(each["Role"], each["ScopeId"]) for each in picture["access"][id]["Roles"]]
        consumed[id] = (user["Status"], user["Name"]["LastName"], roles)
    assert consumed == {
        id: (row["status"], row["name_last_name"], pin.roles(id)) for id, row in users.items()
    }
    assert {each["Status"] for each in picture["companies"].values()} == {"Active"}

    for role in ("bridge", "worker", "beat"):  # Roll back. News stays, as the reader.
        deployment.process(role).stop()
        status = deployment.answer("status")
        assert (status["pending"], status["outbox"]) == (0, 0)
    db.run(old.page_sql("reading_settings"))
    write = """
        UPDATE identity.users SET status = :status, replica_version = 7, version = version + 1 WHERE id = :id
        RETURNING version
    """
    db.value(write, status="Active", id=old.BLOCKED)
    payload = {"UserId": old.SAME, "Version": db.value(write, status="Blocked", id=old.SAME)}
    message = b.envelope("UserBlockedKafkaEvent", payload) | {"ContractVersion": 1}
    deployment.send_raw(deployment.topics.pin_users_topic, old.SAME, json.dumps(message))
    wait_for(lambda: pin.author(old.SAME)["status"] == "Blocked")

    assert "first_name" not in pin.user(old.RENAMED)
    assert pin.user(old.RENAMED)["name_last_name"] == "Новая"
    assert pin.user(old.NEW)["name_first_name"] == "Образец"
    for id, was in before.items():
        now = pin.user(str(id))
        for column in ("password_hash", "is_two_factor_enabled", "created_at", "registered_via"):
            assert now[column] == was[column]
        assert now["updated_at"] > was["updated_at"]
        assert now["concurrency_stamp"] != was["concurrency_stamp"]
    company = pin.company()
    assert company["description"] == "PIN wrote this"
    assert company["workspace_settings"] == {"theme": "dark"}
    assert (company["slug"], company["requisites_inn"]) == (b.COMPANY, "0274000001")
    live = "SELECT user_id::text FROM identity.role_assignments WHERE status = 'Active' ORDER BY 1"
    managers = sorted(users.keys() - {old.DELETED, b.INVESTOR})
    assert [row["user_id"] for row in db.rows(live)] == managers

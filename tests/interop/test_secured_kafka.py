"""The real broker with SCRAM over TLS, its authorizer on, and the ACLs of docs/deployment.md."""

import json
import re
import subprocess

import httpx
import pytest
from confluent_kafka.admin import (
    AclBinding,
    AclBindingFilter,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from sqlalchemy import make_url

from devstack.kafka import Kafka
from devstack.machine import HOST, free_port
from devstack.process import start_all, stop_all
from runtime.settings import Topics
from runtime.topics import create_topics
from tests.support import builders as b
from tests.support import stored
from tests.support.backups import back_up, restore
from tests.support.deployment import Deployment
from tests.support.pin import Pin
from tests.support.processes import running
from tests.support.released import ROOT
from tests.support.waiting import wait_for

PAGE = ROOT / "docs/deployment.md"
TOPICS = Topics.model_construct()
PASSWORD, WEBHOOK_PATH = "kafka-secret", "webhook-secret"

ACLS = {
    (principal, operation, resource, name)
    for principal, operations, resource, names in re.findall(
        r"^\| `(\w+)` \| (.+) \| (Topic|Group) \| (.+) \|$", PAGE.read_text("utf-8"), re.MULTILINE
    )
    for operation in operations.split(", ")
    for name in re.findall(r"`(.+?)`", names)
}


class SecuredKafka(Kafka):
    """Has a secured listener for the product. The test uses the plain one, as a super user."""

    def __init__(self, folder):
        port, self.secured = free_port(), f"{HOST}:{free_port()}"
        self.certificate, key = folder / "certificate.pem", folder / "key.pem"
        request = (
            f"req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:{HOST}"
        )
        files = ["-keyout", key, "-out", self.certificate]
        subprocess.run(["openssl", *request.split(), *files], capture_output=True, check=True)
        key.write_text(key.read_text() + self.certificate.read_text())
        super().__init__(folder, port)
        self.properties["listeners"] += f",SECURED://{self.secured}"
        self.properties["listener.security.protocol.map"] += ",SECURED:SASL_SSL"
        self.properties |= {
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": key.name,
            "sasl.enabled.mechanisms": "SCRAM-SHA-512",
            "listener.name.secured.scram-sha-512.sasl.jaas.config": (
                "org.apache.kafka.common.security.scram.ScramLoginModule required;"
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:ANONYMOUS",
        }

    def add_users(self, names, password=PASSWORD):
        admin, info = self.admin(), ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096)
        users = [UserScramCredentialUpsertion(name, info, password.encode()) for name in names]
        for outcome in admin.alter_user_scram_credentials(users).values():
            outcome.result()

    def grant_only(self, acls):
        admin = self.admin()
        everything = AclBindingFilter("any", None, "any", None, None, "any", "any")
        wanted = {
            AclBinding(
                resource,
                name,
                "literal",
                f"User:{principal}",
                "*",
                operation.replace("Configs", "_configs"),
                "allow",
            )
            for principal, operation, resource, name in acls
        }
        for outcome in admin.create_acls(list(wanted)).values():
            outcome.result()
        for extra in set(admin.describe_acls(everything).result()) - wanted:
            match = AclBindingFilter(
                extra.restype, extra.name, "literal", extra.principal, "*", extra.operation, "allow"
            )
            admin.delete_acls([match])[match].result()
        wait_for(lambda: set(admin.describe_acls(everything).result()) == wanted)

    def login(self, user, **changes):
        options = {
            "security.protocol": "SASL_SSL",
            "ssl.ca.location": str(self.certificate),
            "sasl.mechanism": "SCRAM-SHA-512",
            "sasl.username": user,
            "sasl.password": PASSWORD,
        }
        changes = {name.replace("_", "."): value for name, value in changes.items()}
        return {"kafka_bootstrap_servers": self.secured, "kafka_options": options | changes}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with running(SecuredKafka(tmp_path_factory.mktemp("secured"))) as broker:
        broker.add_users({principal for principal, *_ in ACLS})
        create_topics(broker.admin(), TOPICS, TOPICS.incoming)
        yield broker


@pytest.fixture
def deployment(tmp_path, postgres, redis_server, broker):
    settings = TOPICS.model_dump() | {
        "dlq_webhook_url": f"http://{HOST}:{free_port()}/{WEBHOOK_PATH}"
    }
    with Deployment(tmp_path, postgres, redis_server, broker, **settings) as deployment:
        deployment.topics = TOPICS
        yield deployment


def leaked(deployment, text):
    urls = (deployment.db.url, deployment.env["TALENT_SYNC_REDIS_URL"])
    secrets = [PASSWORD, WEBHOOK_PATH, deployment.jwt_secret, deployment.flower_password]
    return [each for each in secrets + [make_url(url).password for url in urls] if each in text]


def trouble(deployment, role):
    return stored.trouble(deployment.db, role)


def flower_pages(deployment):
    url, auth = deployment.process("flower").url, ("admin", deployment.flower_password)
    with httpx.Client(base_url=url, auth=auth, timeout=30) as client:
        [worker] = wait_for(
            lambda: [
                name
                for name, about in client.get("/api/workers?refresh=1").json().items()
                if "conf" in about and "stats" in about
            ]
        )
        tasks = client.get("/api/tasks").json()
        paths = [
            *("/", "/workers?json=1", "/broker", "/tasks", "/metrics", f"/worker/{worker}"),
            *("/api/workers", "/api/tasks", "/api/task/types", "/api/queues/length"),
            *(f"/task/{task}" for task in tasks),
        ]
        return "".join(client.get(path).raise_for_status().text for path in paths)


def test_the_documented_acls_suffice_and_a_missing_one_is_named(deployment, broker):
    pin, operator = Pin(deployment.db), broker.login("operator")
    withheld = {
        ("bridge", "Read", "Topic", TOPICS.users_topic),
        ("worker", "Write", "Topic", TOPICS.pin_users_topic),
        ("news", "Read", "Group", TOPICS.news_group),
    }
    assert withheld < ACLS
    # With Describe in its place a topic or a group looks sound, until it is used.
    stand_ins = {(who, "Describe", resource, name) for who, _, resource, name in withheld}
    broker.grant_only(ACLS - withheld | stand_ins)
    assert deployment.cli("topics", "create", **operator).stdout.count("created") == 3
    deployment.launch("flower", "beat")
    for role in ("bridge", "worker", "news"):
        deployment.launch(role, **broker.login(role))
    deployment.send(b.tenant(), b.user(), b.tenant(id=b.OTHER_COMPANY, Type="Bank"))

    missing = "an ACL is missing for the Kafka"
    wait_for(lambda: f"{missing} topic {TOPICS.users_topic}" in trouble(deployment, "bridge"))
    wait_for(lambda: f"{missing} group {TOPICS.news_group}" in trouble(deployment, "news"))
    broker.grant_only(ACLS - {each for each in withheld if each[0] == "worker"} | stand_ins)
    wait_for(lambda: f"{missing} topic {TOPICS.pin_users_topic}" in deployment.logs("worker"))
    broker.grant_only(ACLS)

    author = "SELECT source_version FROM news.author_replicas"
    wait_for(lambda: deployment.db.value(author) == 1)
    republish, doctor = (deployment.cli(command, **operator) for command in ("republish", "doctor"))
    assert (republish.returncode, republish.stderr) == (0, "")
    assert doctor.returncode == 0, doctor.stdout
    wait_for(lambda: deployment.db.value(author) > 1)
    wait_for(lambda: not trouble(deployment, "bridge") + trouble(deployment, "news"))
    assert pin.letter_codes() == ["UNKNOWN_ENUM"]

    wait_for(lambda: "the webhook is unavailable" in deployment.logs("worker"))
    pages = flower_pages(deployment)
    assert "broker_url" in pages
    assert leaked(deployment, pages + doctor.stdout + deployment.logs()) == []


def test_wrong_credentials_are_named_and_not_shown(deployment, broker):
    broker.grant_only(ACLS)
    wrong = broker.login("bridge", sasl_password=f"not-{PASSWORD}")
    deployment.launch("bridge", **wrong)

    doctor = deployment.cli("doctor", **wrong).stdout
    untrusted = deployment.cli(
        "topics", "create", **broker.login("operator", ssl_ca_location="probe")
    )
    outsider = deployment.cli("doctor", **broker.login("worker")).stdout

    refused = "Kafka refused the user or password"
    wait_for(lambda: refused in deployment.logs("bridge"))
    assert refused in doctor
    assert "TLS to Kafka failed" in untrusted.stderr
    assert f"an ACL is missing for the Kafka topic {TOPICS.tenants_topic}" in outsider
    assert f"an ACL is missing for the Kafka group {TOPICS.news_group}" in outsider
    assert leaked(deployment, doctor + untrusted.stderr + outsider + deployment.logs()) == []


@pytest.mark.slow
def test_without_read_on_pins_topics_a_restore_says_so_and_lets_only_blocks_out(deployment, broker):
    pin, own, talents = Pin(deployment.db), b.new_id(), b.new_id()
    reading = {each for each in ACLS if each[:2] == ("worker", "Read")}
    broker.grant_only(ACLS - reading)
    create_topics(broker.admin(), TOPICS, TOPICS.outgoing)
    roles = [
        deployment.start(role, **broker.login(role))[0]
        for role in ("bridge", "worker", "beat", "news")
    ]
    deployment.send(b.tenant(9), *[b.user(id=key, PhoneNumber=None) for key in (own, talents)])
    wait_for(lambda: pin.user(own) and pin.user(talents) and pin.quiet())
    backup = back_up(deployment)
    pin.set_user_status(own, "Blocked")
    for _ in range(5):
        deployment.db.run("SELECT identity.publish_user(:id)", id=talents)
    wait_for(pin.quiet)
    stop_all(roles)
    restore(deployment, backup)
    deployment.send(
        *[b.user(each, own, PhoneNumber=None) for each in range(2, 8)], b.user_blocked(2, talents)
    )

    start_all(roles)

    wait_for(lambda: pin.author(talents).get("status") == "Blocked" and pin.quiet())
    [incident] = pin.incidents()
    assert "PIN's topics could not be read" in incident["detail"]
    assert "an ACL is missing" in incident["detail"]
    assert (pin.author(own)["status"], pin.user(own)["status"]) == ("Blocked", "Invited")
    broker.grant_only(ACLS)
    wait_for(lambda: not stored.is_recovering(deployment.db) and pin.quiet())
    assert (pin.author(own)["status"], pin.user(own)["status"]) == ("Blocked", "Blocked")


@pytest.mark.slow
def test_a_rotated_kafka_password_in_the_secrets_folder_is_taken_up(deployment, broker, tmp_path):
    def write_file(password):
        options = broker.login("rotating", sasl_password=password)["kafka_options"]
        (folder / "TALENT_SYNC_KAFKA_OPTIONS").write_text(json.dumps(options))

    def reaches_news(key):
        deployment.send(b.tenant(id=key))
        query = "SELECT 1 FROM news.company_replicas WHERE id = :id"
        wait_for(lambda: deployment.db.value(query, id=key), 90)

    (folder := tmp_path / "secrets").mkdir()
    broker.add_users(["rotating"])
    broker.grant_only({("rotating", *each[1:]) for each in ACLS})
    create_topics(broker.admin(), TOPICS, TOPICS.outgoing)
    write_file(PASSWORD)
    settings = {"secrets_dir": folder, "kafka_bootstrap_servers": broker.secured}
    deployment.start("bridge", "worker", "beat", "news", **settings)
    reaches_news(b.new_id())
    broker.add_users(["rotating"], "new")
    broker.stop()  # That ends the connections which were made with the old password.
    broker.start()
    wait_for(
        lambda: "Kafka" in trouble(deployment, "bridge") and "Kafka" in trouble(deployment, "news")
    )

    write_file("new")

    reaches_news(b.new_id())

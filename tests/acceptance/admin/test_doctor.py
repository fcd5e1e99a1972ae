"""`doctor` and `topics create`, as an operator runs them."""

import socket

from confluent_kafka.admin import NewTopic

from tests.support import builders as b


def findings(done):
    """Return the lines that `doctor` failed. Each must give a remedy, and the exit code must agree."""
    lines = [line for line in done.stdout.splitlines() if not line.startswith("ok")]
    assert all(line.startswith("FAIL") and " -> " in line for line in lines), done.stdout
    assert (done.returncode, done.stderr) == (int(bool(lines)), "")
    return lines


def test_a_sound_deployment_has_no_finding(deployment):
    done = deployment.cli("doctor", service_host="added by Kubernetes")

    assert findings(done) == []
    subjects = [line.split()[1] for line in done.stdout.splitlines()]
    first = ["settings", "PostgreSQL", "schema", "Redis", "Kafka"]
    assert subjects == first + ["topic"] * 5 + ["group"] * 2


def test_each_mistake_is_named_with_its_remedy(deployment, empty_database_url):
    plain = b.new_id()
    admin = deployment.kafka.admin()
    admin.create_topics([NewTopic(plain, 1)])[plain].result()
    (deployment.folder / ".env").write_text("TALENT_SYNC_TASKSIZE=1\n")

    lines = findings(
        deployment.cli(
            "doctor",
            phone_region="Mars",
            database_url=empty_database_url,
            tenants_topic="absent-in",
            pin_users_topic=plain,
            pin_access_topic="absent-out",
            news_group=deployment.topics.bridge_group,
        )
    )

    expected = [
        ("TALENT_SYNC_TASKSIZE", "Did you mean TALENT_SYNC_TASK_SIZE?"),
        ("TALENT_SYNC_PHONE_REGION is wrong", "docs/configuration.md"),
        ("schema", "talent-sync migrate"),
        ("absent-in does not exist", "Talent creates it"),
        ("cleanup.policy=delete", "cleanup.policy=compact"),
        ("absent-out does not exist", "talent-sync topics create"),
        ("share one", "TALENT_SYNC_NEWS_GROUP"),
    ]
    for line, (problem, remedy) in zip(lines, expected, strict=True):
        assert problem in line
        assert remedy in line


def test_servers_that_never_answer_are_given_up_on(deployment):
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        done = deployment.cli(
            "doctor",
            database_url=f"postgresql://me:hush@{address}/db",
            redis_url=f"redis://:hush@{address}/0",
            kafka_bootstrap_servers=address,
        )

    assert [line.split()[1] for line in findings(done)] == ["PostgreSQL", "Redis", "Kafka"]
    assert "hush" not in done.stdout


def test_a_password_that_would_be_taken_for_the_host_is_refused_unquoted(deployment):
    done = deployment.cli("doctor", database_url=deployment.db.url.replace("@", "@hush@"))

    assert "%40" in findings(done)[0]
    assert "hush" not in done.stdout


def test_every_missing_setting_is_listed_at_once(deployment):
    done = deployment.cli("doctor", database_url=None, redis_url=None, kafka_bootstrap_servers=None)

    assert [line.split()[2] for line in findings(done)] == [
        f"TALENT_SYNC_{name}" for name in ("DATABASE_URL", "REDIS_URL", "KAFKA_BOOTSTRAP_SERVERS")
    ]


def test_topics_create_makes_what_doctor_wants_and_can_be_repeated(deployment):
    names = {f"pin_{kind}_topic": b.new_id() for kind in ("companies", "users", "access")}

    first = deployment.cli("topics", "create", "--partitions", 2, **names)
    second = deployment.cli("topics", "create", **names)
    doctor = deployment.cli("doctor", **names)

    assert first.stdout.splitlines() == [f"{name}: created" for name in names.values()]
    assert second.stdout.splitlines() == [f"{name}: already there" for name in names.values()]
    assert findings(doctor) == []
    assert doctor.stdout.count("has 2 partition(s), and is compacted") == 3

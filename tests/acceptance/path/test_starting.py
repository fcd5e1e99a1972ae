"""What a role says when it cannot start."""

import socket
import subprocess
from pathlib import Path

import pytest

from devstack.machine import HOST
from devstack.roles import COMMAND, environment, variables
from runtime.errors import WrongCall
from runtime.settings import Database, Reading, Work
from tests.support.deployment import run_command

pytestmark = pytest.mark.usefixtures("fork_server")


def run(*arguments, **settings):
    return run_command(arguments, variables(**settings), Path.cwd())


@pytest.fixture
def silent_servers():
    """Return the settings of a Redis and a Kafka that never answer."""
    with socket.create_server((HOST, 0)) as silent:
        address = f"{HOST}:{silent.getsockname()[1]}"
        yield {"redis_url": f"redis://{address}", "kafka_bootstrap_servers": address}


@pytest.mark.parametrize(
    ("role", "change", "named"),
    [
        ("migrate", {"database_url": None}, "TALENT_SYNC_DATABASE_URL is not set"),
        (
            "api",
            {"database_url": "mysql://root:hunter2@127.0.0.1/db"},
            "TALENT_SYNC_DATABASE_URL is wrong",
        ),
        ("worker", {"redis_url": None}, "TALENT_SYNC_REDIS_URL is not set"),
        ("bridge", {"task_size": 0}, "TALENT_SYNC_TASK_SIZE is wrong"),
        (
            "bridge",
            {"kafka_options": '{"sasl.password": "hunter2"'},
            "TALENT_SYNC_KAFKA_OPTIONS is wrong",
        ),
        (
            "news",
            {"kafka_options": {"no.such.key": "hunter2"}},
            "TALENT_SYNC_KAFKA_OPTIONS is wrong",
        ),
    ],
)
def test_a_missing_or_wrong_setting_exits_2_with_one_line_that_names_it(
    database_url, silent_servers, role, change, named
):
    done = run(role, **{"database_url": database_url} | silent_servers | change)
    [line] = done.stderr.splitlines()
    assert (done.returncode, named in line, "hunter2" in line) == (2, True, False)


@pytest.mark.parametrize(
    "call", [["api", "--port", "http"], ["dlq", "replay", "--nope"], ["inspect"], ["alive"]]
)
def test_a_wrong_call_exits_2_with_one_line(call):
    done = run(*call)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)


def test_migrate_needs_only_the_database_and_is_safe_to_repeat_even_at_once(empty_database_url):
    env = environment(variables(database_url=empty_database_url))
    both = [subprocess.Popen([*COMMAND, "migrate"], env=env) for _ in range(2)]
    assert [each.wait() for each in both] == [0, 0]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_a_dot_env_file_reads_the_same_however_it_was_saved(tmp_path, encoding, ending):
    lines = [
        "TALENT_SYNC_RETRY_BASE_SECONDS=0.25",
        "# Комментарий",
        "",
        "TALENT_SYNC_TASK_SIZE = '7' ",
        "OTHER=1",
    ]
    (tmp_path / ".env").write_bytes(ending.join(lines).encode(encoding))
    assert (Work.load().retry_base_seconds, Work.load().task_size) == (0.25, 7)


def test_a_dot_env_file_that_is_not_utf_8_is_refused_by_name(tmp_path):
    (tmp_path / ".env").write_text("TALENT_SYNC_DATABASE_URL=postgresql://db", encoding="utf-16")
    with pytest.raises(WrongCall, match=r"\.env is not UTF-8"):
        Database.load()


def test_an_unknown_phone_region_is_refused(monkeypatch):
    monkeypatch.setenv("TALENT_SYNC_PHONE_REGION", "Russia")
    with pytest.raises(WrongCall, match="TALENT_SYNC_PHONE_REGION is wrong"):
        Reading.load()


def test_an_option_that_only_a_consumer_refuses_fails_the_settings_check(deployment):
    options = {"group.protocol": "consumer", "session.timeout.ms": 10_000}
    refused = deployment.cli("bridge", kafka_options=options)
    assert (refused.returncode, "session.timeout.ms" in refused.stderr) == (2, True)
    assert "session.timeout.ms" in deployment.cli("doctor", kafka_options=options).stdout


@pytest.mark.parametrize("mechanism", ["GSSAPI", "AWS_MSK_IAM"])
def test_a_kind_of_sign_in_that_is_not_supported_is_refused_at_the_start(deployment, mechanism):
    options = {"security.protocol": "SASL_SSL", "sasl.mechanism": mechanism}
    refused = deployment.cli("bridge", kafka_options=options)
    assert (refused.returncode, mechanism in refused.stderr) == (2, True)

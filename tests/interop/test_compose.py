"""docker-compose.yml, as far as it can be tested without a Docker engine."""

import os
import re
import shutil
import subprocess

import pytest
import yaml

from devstack.process import start_all
from devstack.roles import ROLES
from runtime.settings import PREFIX, Settings, Topics
from tests.support import builders as b
from tests.support.deployment import ForkedRole
from tests.support.released import ROOT
from tests.support.waiting import wait_for

FILE = ROOT / "docker-compose.yml"
WRITTEN = yaml.safe_load(FILE.read_text())["services"]
PASSWORDS = re.findall(r"^(\w+)=$", (ROOT / ".env.example").read_text(), re.MULTILINE)


def compose_config(folder, passwords):
    """Run Compose's `config`. Debian 12 packages it as a program of its own, and Docker as a plugin."""
    program = ["docker-compose"] if shutil.which("docker-compose") else ["docker", "compose"]
    (folder / "env").write_text("".join(f"{name}={'0' * 64}\n" for name in passwords))
    options = ["--file", FILE, "--env-file", folder / "env", "--profile", "monitoring"]
    return subprocess.run(
        [*program, *options, "config"],
        env={name: value for name, value in os.environ.items() if name not in PASSWORDS},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    """Return the product's own services, as Compose resolves them."""
    done = compose_config(tmp_path_factory.mktemp("compose"), PASSWORDS)
    assert (done.returncode, done.stderr) == (0, "")
    found = yaml.safe_load(done.stdout)["services"]
    return {name: service for name, service in found.items() if "build" in service}


def test_no_password_is_built_in(tmp_path):
    uses = re.findall(r"\$\{(\w*(?:PASSWORD|SECRET))(...)", FILE.read_text())
    refused = compose_config(tmp_path, PASSWORDS[1:])
    secrets = [*PASSWORDS, "TALENT_SYNC_OIDC_CLIENT_SECRET"]

    assert set(uses) == {(name, ":-}" if "SECRET" in name else ":?s") for name in secrets}
    assert refused.returncode != 0
    assert PASSWORDS[0] in refused.stderr


def test_the_shared_secret_is_optional(tmp_path):
    assert compose_config(tmp_path, set(PASSWORDS) - {"TALENT_SYNC_JWT_SECRET"}).returncode == 0


@pytest.mark.parametrize("name", WRITTEN)
def test_a_service_is_pinned_checked_and_kept_to_loopback(name):
    service = WRITTEN[name]

    assert "build" in service or re.search(r":v?\d+\.\d+", service["image"])
    assert ("healthcheck" in service) == (name not in ("migrate", "topics"))
    assert all(port.startswith("127.0.0.1:") for port in service.get("ports", []))
    for volume in service.get("volumes", []):
        assert not volume.startswith(".") or (ROOT / volume.split(":")[0]).exists()


def test_nothing_keeps_the_consumers_and_the_workers_from_scaling():
    for name in ("bridge", "worker", "news"):
        assert WRITTEN[name].keys().isdisjoint({"container_name", "hostname", "ports"})


def test_the_product_knows_and_accepts_each_setting(services, monkeypatch):
    for service in services.values():
        given = {
            name.removeprefix(PREFIX).lower()
            for name in service["environment"]
            if "OTEL_" not in name
        }
        groups = [group for group in Settings.__subclasses__() if given & group.model_fields.keys()]
        with monkeypatch.context() as patch:
            for name, value in service["environment"].items():
                patch.setenv(name, value)
            assert given <= {name for group in groups for name in group().model_dump()}


def test_the_services_carry_an_event_and_pass_their_health_checks(services, deploy, tmp_path):
    """Each gets only the settings that the file gives it, with our servers in place of its own."""
    assert services.keys() == {"migrate", "topics", *ROLES}
    topics = Topics.model_construct(None, **{name: b.new_id() for name in Topics.model_fields})
    with deploy(migrated=False) as deployment:
        deployment.topics = topics

        def service(name):
            given = services[name]["environment"]
            settings = {key: deployment.env.get(key, value) for key, value in given.items()}
            settings |= {PREFIX + key.upper(): value for key, value in topics}
            command = " ".join(services[name]["command"]).replace("0.0.0.0", "127.0.0.1")
            deployment.processes.append(
                ForkedRole(command, tmp_path / f"{name}.log", settings | {"TMPDIR": str(tmp_path)})
            )
            return deployment.processes[-1]

        for step in [service("migrate").launch(), service("topics").launch()]:
            assert step.wait(60) == 0, step.output()
        roles = [service(name) for name in ROLES]
        start_all(roles)
        deployment.send(b.tenant(), b.user())

        wait_for(lambda: deployment.db.rows("TABLE news.author_replicas"))
        deployment.env["TMPDIR"] = str(tmp_path)
        for role in roles:
            form, program, *check = services[role.name]["healthcheck"]["test"]
            done = deployment.cli(*check, *(["--port", role.port] if role.port else []))
            assert form == "CMD"
            assert program == "talent-sync"
            assert done.stdout == f"{role.name} is alive.\n"

"""The servers' URLs, as their own clients take them."""

import subprocess
from tempfile import TemporaryDirectory
from urllib.parse import quote

import pytest

from db.engine import connect
from devstack.machine import HOST, free_port
from devstack.postgres import Postgres
from devstack.redis import Redis
from runtime import settings
from runtime.errors import WrongCall
from tests.support.processes import running
from tests.support.replicated import RedisWithSentinels, Sentinel


def port_reached_by(url):
    pool = connect(settings.Database(database_url=url).database_url)
    with pool.connect() as connection:
        port = connection.exec_driver_sql("SHOW port").scalar()
    pool.dispose()
    return int(port)


def test_postgres_is_reached_by_any_url_that_libpq_takes(tmp_path):
    with TemporaryDirectory() as sockets:
        subprocess.run(["chmod", "777", sockets], check=True)
        server = Postgres(tmp_path, settings=[f"--unix_socket_directories={sockets}"])
        with running(server):
            user, port, dead = f"postgres:{server.password}", server.port, free_port()
            for url in (
                f"postgres://{user}@{HOST}:{dead},{HOST}:{port}/postgres",
                f"postgresql://{user}@/postgres?host={HOST},{HOST}&port={dead},{port}",
                f"postgresql://{user}@/postgres?host={sockets}&port={port}",
                f"postgresql://{user}@{quote(sockets, safe='')}:{port}/postgres",
                f"postgresql://{user}@{HOST}:{port}?options=-c%20work_mem%3D8MB&sslmode=prefer",
                f"postgresql+psycopg2://{user}@{HOST}:{port}/postgres",
                f"host={HOST} port={port} user=postgres password={server.password}",
            ):
                assert port_reached_by(url) == port, url


@pytest.mark.parametrize(
    ("name", "url", "says"),
    [
        ("DATABASE_URL", "postgresql://me:hid@den@db/pin", "percent-encode"),
        ("DATABASE_URL", "postgresql://me:hid/den@db/pin", "percent-encode"),
        ("DATABASE_URL", "postgresql://me:hid%den@db/pin", "percent-encode"),
        ("DATABASE_URL", "postgresql://me:hid@db:x/pin", "port is not a number"),
        ("DATABASE_URL", "postgresql://me:hid@db/pin?ssl_mode=x", "libpq's options"),
        ("DATABASE_URL", "mysql://me:hid@db/pin", "expected postgresql://"),
        ("DATABASE_URL", "postgresql://me:p?a@hid@db/pin", "percent-encode"),
        ("REDIS_URL", "redis://:hid@cache:99999/0", "out of range"),
        ("REDIS_URL", "amqp://:hid@cache", "redis://, rediss:// or sentinel://"),
        ("REDIS_URL", "redis://:hid/den@cache", "percent-encode"),
        ("REDIS_URL", "redis://:hid@cache/0?socket_timeout=soon", "socket_timeout"),
        ("REDIS_URL", "redis://:hid@cache/0?speed=1", "an option other than socket_timeout"),
        ("REDIS_URL", "rediss://:hid@cache/0?ssl_cert_reqs=no", "ssl_cert_reqs"),
        ("REDIS_URL", "sentinel://:hid@a;redis://b", "one scheme"),
        ("REDIS_URL", "sentinel://:hid@a;sentinel://b", "REDIS_SENTINEL_MASTER"),
    ],
)
def test_a_wrong_url_is_named_and_not_quoted(setting, name, url, says):
    setting(name, url)
    with pytest.raises(WrongCall, match=says) as raised:
        (settings.Redis if "REDIS" in name else settings.Database).load()
    assert "hid" not in str(raised.value)


def redis_line(deployment, url, **more):
    lines = deployment.cli("doctor", redis_url=url, kafka_bootstrap_servers=None, **more).stdout
    [line] = [line for line in lines.splitlines() if line.split()[1] == "Redis"]
    return line


def test_redis_takes_its_timeouts_from_the_url(deployment):
    url = deployment.redis_server.url() + "?socket_timeout=5&socket_connect_timeout=0.5"
    assert redis_line(deployment, url).startswith("ok")


@pytest.fixture
def tls(tmp_path):
    """Return the settings of a Redis that speaks only TLS, and its certificate, which nobody trusts."""
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    options = "-x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=redis"
    options += f" -addext subjectAltName=IP:{HOST}"
    subprocess.run(
        ["openssl", "req", *options.split(), "-keyout", key, "-out", certificate],
        check=True,
        capture_output=True,
    )
    lines = [
        "port 0",
        "tls-port {port}",
        "tls-auth-clients no",
        "tls-replication yes",
        f"tls-key-file {key}",
        f"tls-cert-file {certificate}",
        f"tls-ca-cert-file {certificate}",
    ]
    return lines, certificate


def test_the_certificate_of_redis_is_checked_in_any_letter_case(deployment, tmp_path, tls):
    lines, certificate = tls
    with running(Redis(tmp_path, settings=lines)) as server:
        for scheme in ("rediss", "REDISS"):
            url = server.url().replace("redis", scheme, 1)
            assert "CERTIFICATE_VERIFY_FAILED" in redis_line(deployment, url)
        assert redis_line(deployment, f"{url}?ssl_ca_certs={certificate}").startswith("ok")


def test_sentinel_is_reached_over_tls(deployment, tmp_path, tls):
    lines, certificate = tls
    group = RedisWithSentinels(tmp_path, lines).start()
    names = {"redis_sentinel_master": group.MASTER, "redis_sentinel_password": Sentinel.PASSWORD}
    try:
        trusting = f"{group.url()}?ssl_ca_certs={certificate}"
        assert redis_line(deployment, trusting, **names).startswith("ok")
        distrusting = f"{group.url()}?ssl_cert_reqs=required"
        assert redis_line(deployment, distrusting, **names).startswith("FAIL")
    finally:
        group.stop()

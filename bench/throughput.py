"""How fast a backlog goes through, in its everyday and its awkward shapes."""

import re
import shutil
import subprocess
import sys
import time
from io import BytesIO
from pathlib import Path
from tempfile import mkdtemp

from bench import workloads
from bench.systems import CELERY, LOOP, Figures, System, ready_at, running
from bench.workloads import COMPANIES, CREATIONS, UPDATES
from devstack.folders import cache_folder
from devstack.process import Process
from devstack.roles import environment
from devstack.stack import Stack
from tests.support.database import Database, create_database, drop_database
from tests.support.deployment import Deployment
from tests.support.registry import SchemaRegistry
from tests.support.released import FORMAT_1, check_out
from tests.support.serializers import FORMATS
from tests.support.waiting import wait_for

SINK = "quixstreams[postgresql]==3.28.1"


def backlog(stack: Stack) -> Figures:
    with running(stack) as system:
        figures = {"rate": system.backlog_rate(CREATIONS, UPDATES)} | system.microseconds
        return figures | {"ceiling": _copy_rate(stack, system), "news": _news_rate(system)}


def released(stack: Stack) -> Figures:
    """Release 0.1.0 on the same backlog, by its own benchmark and on servers of its own."""
    folder = Path(mkdtemp(dir=stack.folder))
    command = [sys.executable, "-m", "bench", "--only", "backlog", "--runs", "1"]
    env = environment(check_out(FORMAT_1, folder))
    said = subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True, check=True)
    return {"rate": float(re.findall(r"'rate': ([\d.]+)", said.stderr)[0])}


def sink(stack: Stack) -> Figures:
    """Its clock starts when it says that it waits for messages, before it has its partitions."""
    folder, uv = Path(mkdtemp(dir=stack.folder)), shutil.which("uv") or cache_folder() / "uv/bin/uv"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, folder / "env"], check=True)
    subprocess.run([uv, "pip", "install", "--quiet", "--python", folder / "env", SINK], check=True)
    with Deployment(folder, stack.postgres, stack.redis, stack.kafka) as deployment:
        deployment.send(*workloads.backlog(CREATIONS, UPDATES))
        deployment.db.run("CHECKPOINT")
        process = Process(
            "sink",
            [str(folder / "env/bin/python"), str(Path(__file__).with_name("sink.py"))],
            folder / "sink.log",
            ready=lambda output: "incoming messages" in output,
            env=environment(deployment.env),
        )
        deployment.processes.append(process.start())
        began, db = time.time(), deployment.db
        done = "SELECT count(*), count(*) FILTER (WHERE version = 2) AS updated FROM sink"
        wait_for(lambda: db.value("SELECT to_regclass('sink')"))
        wait_for(lambda: db.one(done) == {"count": CREATIONS, "updated": UPDATES})
        return {"rate": (CREATIONS + UPDATES) / (time.time() - began)}


def baselines(stack: Stack) -> Figures:
    rates = {}
    for figure, name in (("celery", CELERY), ("loop", LOOP)):
        with running(stack, name) as system:
            rates[figure] = system.backlog_rate(CREATIONS // 10, UPDATES // 10)
    return rates


def _copy_rate(stack: Stack, system: System) -> float:
    """COPY of the final rows of every table that the sync wrote, into a new database."""
    identity = ["companies", "users", "role_assignments", "talent_sync_states", "outbox"]
    dumps = {
        table: BytesIO()
        for table in [f"identity.{name}" for name in identity] + ["sync.history", "sync.aggregates"]
    }
    target = Database(create_database(stack.postgres))
    with system.db.engine.connect() as source, target.engine.connect() as copy:
        for table, dump in dumps.items():
            source.connection.cursor().copy_expert(f"COPY {table} TO STDOUT", dump)
        began = time.time()
        for table, dump in dumps.items():
            copy.connection.cursor().copy_expert(
                f"COPY {table} FROM STDIN", BytesIO(dump.getvalue()), 2**20
            )
        copy.connection.commit()
        seconds = time.time() - began
    target.close()
    drop_database(stack.postgres, target.url)
    return (CREATIONS + UPDATES) / seconds


def _news_rate(system: System) -> float:
    """News reads what the backlog has just published."""
    [news] = system.deployment.start("news")
    applied = "SELECT sum(value) FROM ops.counters WHERE name = 'news_replica_applied_total'"
    wait_for(lambda: system.db.value(applied) == COMPANIES + CREATIONS + UPDATES, 600)
    seconds = time.time() - ready_at(news)
    assert (
        system.db.value("SELECT count(*) FROM news.author_replicas WHERE source_version = 2")
        == UPDATES
    )
    return (CREATIONS + UPDATES) / seconds


def early_users(stack: Stack) -> Figures:
    """The companies are sent only when every user is waiting, and all of that is on the clock."""
    with running(stack) as system:
        began = system.start_on(workloads.backlog(CREATIONS, 0))
        waited = "SELECT sum(value) FROM ops.counters WHERE label = 'waiting'"
        untried = (
            "SELECT EXISTS (SELECT FROM sync.inbox WHERE due_at IS NOT NULL AND state = 'pending')"
        )
        wait_for(
            lambda: (system.db.value(waited) or 0) >= CREATIONS and not system.db.value(untried),
            600,
        )
        system.send(workloads.companies())
        seconds = system.wait_for_messages(COMPANIES + 2 * CREATIONS) - began
        system.check(CREATIONS, 0, COMPANIES + 2 * CREATIONS)
        return {"rate": CREATIONS / seconds}


def crowding(stack: Stack) -> Figures:
    figures = {}
    for count in (1_250, 5_000, 20_000):
        with running(stack) as system:
            system.add_companies()
            began = system.start_on(workloads.user(0, version) for version in range(1, count + 1))
            figures[f"one_aggregate_{count}"] = (
                system.wait_for_messages(COMPANIES + count + 1) - began
            )
            assert system.db.value("SELECT version FROM identity.users") == count
            namesakes = list(workloads.companies(COMPANIES + count, "Квартал"))[COMPANIES:]
            began = system.start_on(namesakes)
            figures[f"one_name_{count}"] = (
                system.wait_for_messages(COMPANIES + 2 * count + 1) - began
            )
            assert (
                system.db.value("SELECT count(DISTINCT slug) FROM identity.companies")
                == COMPANIES + count
            )
    return figures


def formats(stack: Stack) -> Figures:
    """The backlog's users as Avro and as Protobuf."""
    rates = {}
    for name, serializer in FORMATS.items():
        with SchemaRegistry() as registry, running(stack, **registry.settings) as system:
            system.serialize = serializer(registry.client())
            rates[name] = system.backlog_rate(CREATIONS, UPDATES)
    return rates

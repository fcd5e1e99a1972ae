"""Servers with replicas, for the tests. Each group stands in for the single server of its kind."""

import re
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Generic, Self, TypeVar

import psycopg
from confluent_kafka.admin import AdminClient

from devstack import programs
from devstack.kafka import Kafka, new_cluster_id
from devstack.machine import HOST, free_port, write_private
from devstack.postgres import Postgres
from devstack.process import START_SECONDS, Process, start_all, stop_all
from devstack.redis import Redis, write_config
from tests.support.waiting import wait_for

Member = TypeVar("Member", bound=Process)


class Group(Generic[Member]):
    def __init__(self, members: Sequence[Member]) -> None:
        self.members = list(members)

    @property
    def running(self) -> bool:
        return all(each.running for each in self.members)

    def start(self) -> Self:
        start_all(self.members)
        return self

    def stop(self) -> None:
        stop_all(self.members, seconds=2)

    def kill(self) -> None:
        for each in self.members:
            each.kill()

    def freeze(self) -> None:
        for each in self.members:
            each.freeze()

    def thaw(self) -> None:
        for each in self.members:
            each.thaw()


class KafkaCluster(Group[Kafka]):
    """Runs three nodes. Every topic has three replicas, and a write needs two."""

    def __init__(self, folder: Path) -> None:
        controllers = {node: f"{HOST}:{free_port()}" for node in (1, 2, 3)}
        cluster_id = new_cluster_id()
        shared: dict[str, str | int] = {
            "controller.quorum.voters": ",".join(f"{n}@{at}" for n, at in controllers.items()),
            "default.replication.factor": 3,
            "offsets.topic.replication.factor": 3,
            "min.insync.replicas": 2,
        }
        super().__init__(
            [
                Kafka(
                    folder / f"node-{node}",
                    controller=controller,
                    cluster_id=cluster_id,
                    properties=shared | {"node.id": node},
                )
                for node, controller in controllers.items()
            ]
        )
        self.bootstrap_servers = ",".join(each.bootstrap_servers for each in self.members)

    def node(self, number: int) -> Kafka:
        return self.members[number - 1]

    def admin(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self.bootstrap_servers, "log_level": 0})


class ReplicatedPostgres(Postgres):
    """Becomes a standby of `copy_of`, if that is set when it starts with no data."""

    def __init__(self, folder: Path, copy_of: Postgres | None = None) -> None:
        self.copy_of = copy_of
        if copy_of:
            write_private(folder / "postgres/password", copy_of.password)
        # Keep WAL, or a checkpoint may remove what the standby still needs.
        super().__init__(folder, settings=["--wal_keep_size=1GB"])

    def _fill_new_data_folder(self) -> None:
        if not self.copy_of:
            super()._fill_new_data_folder()
            return
        command = [
            *(str(self.programs / "pg_basebackup"), f"--pgdata={self._home_for_server}/data.new"),
            *(f"--host={HOST}", f"--port={self.copy_of.port}", "--username=postgres"),
            *("--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"),
        ]
        env = self._options["env"] | {"PGPASSWORD": self.password}
        handles = self._options["pass_fds"]
        Process(
            "pg_basebackup", command, self.log, env=env, user=self._user, pass_fds=handles
        ).run()


class PostgresPair(Group[ReplicatedPostgres]):
    """Runs a primary and its asynchronous standby. `url` names both, the first standby first."""

    def __init__(self, folder: Path) -> None:
        self.primary = ReplicatedPostgres(folder / "first")
        self.standby = ReplicatedPostgres(folder / "second", copy_of=self.primary)
        self.programs = self.primary.programs
        super().__init__([self.standby, self.primary])

    def start(self) -> Self:
        self.primary.start()
        self.standby.start()
        return self

    def url(self, database: str = "postgres") -> str:
        hosts = ",".join(f"{HOST}:{each.port}" for each in self.members)
        return self.primary.url(database).replace(f"{HOST}:{self.primary.port}", hosts)

    def create_database(self, name: str, template: str = "template1") -> str:
        self.primary.create_database(name, template)
        return self.url(name)

    def drop_database(self, name: str) -> None:
        self.primary.drop_database(name)

    def promote(self) -> None:
        """Call it once the primary has stopped. `rejoin` then makes that the standby."""
        with psycopg.connect(self.standby.start().url(), autocommit=True) as connection:
            connection.execute("SELECT pg_promote()")
        self.primary, self.standby = self.standby, self.primary

    def rejoin(self) -> None:
        shutil.rmtree(self.standby.data)
        self.standby.copy_of = self.primary
        self.standby.start()


class ReplicatedRedis(Redis):
    """Starts as a replica of `replica_of`, if that is set."""

    replica_of: Redis | None = None

    def _config_lines(self) -> list[str]:
        lines = [f"masterauth {self.password}", "repl-diskless-sync-delay 0"]
        if self.replica_of:
            lines.append(f"replicaof {HOST} {self.replica_of.port}")
        return [*lines, *super()._config_lines()]

    def _prepare(self) -> None:
        super()._prepare()
        self.log.with_name("dump.rdb").unlink(missing_ok=True)  # A replica's first copy.


class Sentinel(Process):
    PASSWORD = "for-the-local-sentinels"

    def __init__(self, folder: Path, name: str, master: Redis, settings: Sequence[str]) -> None:
        self.port = free_port()
        self._config = folder.absolute() / "sentinel.conf"
        lines = [
            f"requirepass {self.PASSWORD}",
            f"sentinel monitor {name} {HOST} {master.port} 2",
            f"sentinel auth-pass {name} {master.password}",
            f"sentinel down-after-milliseconds {name} 2000",
            f"sentinel failover-timeout {name} 3000",
        ]
        write_config(self._config, self.port, [*lines, *settings])
        super().__init__(
            "Sentinel",
            [programs.redis_server(), str(self._config), "--sentinel"],
            folder.absolute() / "sentinel.log",
            ready=lambda output: output.count("+sentinel sentinel") >= 2,
        )

    def choice(self) -> tuple[int, int]:
        """Return the epoch and the port of its master, which it writes into its configuration."""
        state = self._config.read_text()
        epoch = re.search(r"config-epoch \S+ (\d+)", state)
        port = re.findall(r"sentinel monitor \S+ \S+ (\d+)", state)[0]
        return int(epoch[1]) if epoch else 0, int(port)

    def knows(self, replica: Redis) -> bool:
        return bool(re.search(rf"known-replica \S+ \S+ {replica.port}", self._config.read_text()))


class RedisWithSentinels(Group[ReplicatedRedis]):
    """Runs a master, a replica and three Sentinels. A kill or a freeze spares the Sentinels."""

    MASTER = "talent-sync"

    def __init__(self, folder: Path, settings: Sequence[str] = ()) -> None:
        first = ReplicatedRedis(folder / "first", settings=settings)
        second = ReplicatedRedis(folder / "second", password=first.password, settings=settings)
        super().__init__([first, second])
        self.sentinels = [
            Sentinel(folder / f"sentinel-{n}", self.MASTER, first, settings) for n in range(3)
        ]

    @property
    def master(self) -> Redis:
        """Return the server that the Sentinels have chosen last."""
        _, port = max(each.choice() for each in self.sentinels)
        return next((each for each in self.members if each.port == port), self.members[0])

    @property
    def replica(self) -> Redis:
        return self.members[self.members[0] is self.master]

    def start(self) -> Self:
        master, replica = self.master, self.replica
        master.replica_of, replica.replica_of = None, master
        start_all([*self.members, *self.sentinels])
        wait_for(lambda: all(each.knows(replica) for each in self.sentinels), START_SECONDS)
        return self

    def stop(self) -> None:
        stop_all([*self.sentinels, *self.members], seconds=2)

    def url(self, number: int = 0) -> str:
        password = self.members[0].password
        return ";".join(
            f"sentinel://:{password}@{HOST}:{each.port}/{number}" for each in self.sentinels
        )

"""Runs a real Apache Kafka broker: one KRaft node, sized for a laptop."""

import base64
import os
import shutil
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from confluent_kafka.admin import AdminClient

from devstack import jars, programs
from devstack.machine import HOST, free_port, write_private
from devstack.process import Process

_JVM = [
    "-Xms128m",
    "-Xmx512m",
    # Collector threads and the optimising compiler would take cores from the product.
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
    "-Dorg.slf4j.simpleLogger.showDateTime=true",
    "-Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS",
    "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
    "-Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info",
    "-Dorg.slf4j.simpleLogger.log.kafka.authorizer.logger=info",
]

_PROPERTIES: dict[str, str | int] = {
    "process.roles": "broker,controller",
    "node.id": 1,
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "CLIENT",
    "listener.security.protocol.map": "CLIENT:PLAINTEXT,CONTROLLER:PLAINTEXT",
    # Relative to the working folder, so that no path needs escaping in a properties file.
    "log.dirs": "kafka/data",
    "auto.create.topics.enable": "false",
    "group.initial.rebalance.delay.ms": 0,
    "group.min.session.timeout.ms": 1000,
    "offsets.topic.num.partitions": 1,
    "offsets.topic.replication.factor": 1,
    "transaction.state.log.num.partitions": 1,
    "transaction.state.log.replication.factor": 1,
    "transaction.state.log.min.isr": 1,
    "share.coordinator.state.topic.replication.factor": 1,
    "share.coordinator.state.topic.min.isr": 1,
    "num.network.threads": 2,
    "num.io.threads": 4,
    "background.threads": 2,
    # The cleaner compacts closed segments only: give a topic a short segment.ms to watch it work.
    "log.cleaner.backoff.ms": 500,
    "log.cleaner.min.cleanable.ratio": "0.01",
    "log.cleaner.dedupe.buffer.size": 16 * 2**20,
    # A restarted broker is turned away until its last session has run out.
    "broker.heartbeat.interval.ms": 500,
    "broker.session.timeout.ms": 5000,
}


def new_cluster_id() -> str:
    return base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")


class Kafka(Process):
    """Runs a broker whose clients use the listener `CLIENT`. `properties` override its defaults."""

    def __init__(
        self,
        folder: Path,
        port: int | None = None,
        *,
        properties: Mapping[str, str | int] | None = None,
        format_arguments: Sequence[str] = (),
        controller: str | None = None,
        cluster_id: str | None = None,
    ) -> None:
        self.port = port or free_port()
        self.bootstrap_servers = f"{HOST}:{self.port}"
        controller = controller or f"{HOST}:{free_port()}"
        self.properties = {
            **_PROPERTIES,
            "listeners": f"CLIENT://{self.bootstrap_servers},CONTROLLER://{controller}",
            "controller.quorum.voters": f"1@{controller}",
            **(properties or {}),
        }
        self._home = folder.absolute() / "kafka"
        self._config = self._home / "server.properties"
        log = folder.absolute() / "kafka.log"
        java = [programs.java(), *_JVM]
        env = {**os.environ, "CLASSPATH": os.pathsep.join(map(str, jars.class_path()))}
        storage = [
            *("kafka.tools.StorageTool", "format"),
            f"--config={self._config}",
            f"--cluster-id={cluster_id or new_cluster_id()}",
            *format_arguments,
        ]
        self._format = Process("Formatting Kafka's storage", java + storage, log, env=env)
        super().__init__(
            "Kafka",
            [*java, "kafka.Kafka", str(self._config)],
            log,
            ready=lambda output: "Kafka Server started" in output,
            env=env,
        )

    def admin(self) -> AdminClient:
        return AdminClient({"bootstrap.servers": self.bootstrap_servers, "log_level": 0})

    def _prepare(self) -> None:
        lines = [f"{name}={value}\n" for name, value in self.properties.items()]
        write_private(self._config, "".join(lines))
        if not (self._home / "data/meta.properties").exists():
            shutil.rmtree(self._home / "data", ignore_errors=True)
            self._format.run()

"""Kafka Connect in standalone mode, with Debezium's PostgreSQL connector."""

import os
from pathlib import Path

from devstack import jars, programs
from devstack.machine import HOST, free_port, write_private
from devstack.process import Process

_PINS = Path(__file__).with_name("debezium_jars.txt")
_JSON = "org.apache.kafka.connect.json.JsonConverter"


class Connect(Process):
    """Runs the connectors, each a dict of properties, and is ready when all of them stream changes."""

    def __init__(self, folder, kafka, *connectors):
        worker = {
            "bootstrap.servers": kafka.bootstrap_servers,
            "listeners": f"http://{HOST}:{free_port()}",
            "offset.storage.file.filename": "connect.offsets",
            "plugin.discovery": "service_load",
            # These are the converters of the properties file that comes with Kafka.
            "key.converter": _JSON,
            "value.converter": _JSON,
        }
        files = [folder / f"connect-{number}.properties" for number in range(len(connectors) + 1)]
        for file, properties in zip(files, (worker, *connectors), strict=True):
            write_private(file, "".join(f"{name}={value}\n" for name, value in properties.items()))
        class_path = os.pathsep.join(map(str, jars.class_path() + jars.class_path(_PINS)))
        options = ["-Xmx512m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        main = "org.apache.kafka.connect.cli.ConnectStandalone"
        super().__init__(
            "Kafka Connect",
            [programs.java(), *options, main, *map(str, files)],
            folder / "connect.log",
            ready=lambda output: output.count("Processing messages") >= len(connectors),
            env={**os.environ, "CLASSPATH": class_path},
        )

"""Acts and checks for the demo's story, using only what Talent, PIN's code and an operator can see."""

import json
import subprocess
import time
from collections.abc import Callable
from typing import Any

import typer
from sqlalchemy import text

from db.engine import connect
from devstack.pipeline import Pipeline
from devstack.records import Sender, read_topic, talent_record
from devstack.roles import COMMAND, environment
from devstack.stack import DATABASE
from runtime.errors import Failure

PATIENCE_SECONDS = 60


class Stage:
    def __init__(self, pipeline: Pipeline) -> None:
        self.pipeline, self.topics = pipeline, pipeline.stack.topics
        self.engine = connect(pipeline.stack.postgres.url(DATABASE))
        self._broker = pipeline.stack.kafka.bootstrap_servers
        self._sender = Sender(self._broker)
        self._scene = 0

    def scene(self, title: str) -> None:
        self._scene += 1
        typer.secho(f"\n{self._scene}. {title}", bold=True)

    def tell(self, who: str, what: str) -> None:
        typer.echo(f"   {typer.style(who.ljust(10), dim=True)} {what}")

    def talent_sends(self, event: dict[str, Any], about: str) -> None:
        self.tell("Talent", f"{event['EventType']} v{event['Payload']['Version']}: {about}")
        self._sender.send([talent_record(event, self.topics)])

    def expect(self, where: str, read: Callable[[], object], expected: object) -> None:
        """Wait until `read` returns the expected value, and print that value."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while (found := read()) != expected:
            self.pipeline.check()
            if time.monotonic() > deadline:
                raise Failure(
                    f"step {self._scene} did not happen: {where} has {found!r}, not {expected!r}"
                )
            time.sleep(0.05)
        for line in found if isinstance(found, list) else [found]:
            self.tell(where, f"{typer.style('✓', fg='green')} {line}")

    def sql(self, statement: str, **parameters: object) -> str | None:
        """Run a statement, and return its first row as `column=value` pairs."""
        with self.engine.begin() as connection:
            result = connection.execute(text(statement), parameters)
            row = result.mappings().first() if result.returns_rows else None
        return (row and "  ".join(f"{name}={value}" for name, value in row.items())) or None

    def expect_row(self, query: str, expected: str, **parameters: object) -> None:
        self.expect("PostgreSQL", lambda: self.sql(query, **parameters), expected)

    def expect_published(self, topic: str, key: str, *expected: str) -> None:
        """Wait until the topic's last messages for this key are the expected ones."""

        def last() -> list[str]:
            bodies = [each.body for each in read_topic(self._broker, topic) if each.key == key]
            named = [
                f"{topic}: {body['EventType']} v{body['Payload']['Version']}" for body in bodies
            ]
            return named[-len(expected) :]

        self.expect("Kafka", last, [f"{topic}: {each}" for each in expected])

    def logged(self, key: str) -> list[dict[str, Any]]:
        """Return the worker's log lines for the events of one aggregate."""
        lines = self.pipeline.roles["worker"].output().split("\n")[:-1]
        return [
            json.loads(line)
            for line in lines
            if '"talent event"' in line and key in line.partition("external_id")[2]
        ]

    def operator_runs(self, *arguments: str) -> None:
        """Run a `talent-sync` command against the stack, and print its output."""
        self.tell("operator", "$ talent-sync " + subprocess.list2cmdline(arguments))
        done = subprocess.run(
            [*COMMAND, *arguments],
            env=environment(self.pipeline.env),
            cwd=self.pipeline.stack.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
        )
        if done.returncode:
            raise Failure(f"step {self._scene} did not happen: {done.stderr.strip()}")
        for line in done.stdout.splitlines():
            self.tell("", line)

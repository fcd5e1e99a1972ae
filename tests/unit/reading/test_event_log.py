"""Each event has one log line, of a bounded size."""

import json

from domain.entries import Entry, finish
from tasks.event_log import log_outcomes
from tests.support import builders as b
from tests.support.records import read


def test_a_long_correlation_id_is_cut_in_the_log(capsys):
    log_outcomes([finish(Entry(read(b.user() | {"CorrelationId": "c" * 100_000})), "created")], [])
    line = capsys.readouterr().err
    assert "c" * 200 in line and len(line) < 1_000


def test_each_event_of_a_batch_has_a_whole_line_of_its_own(capsys):
    log_outcomes([finish(Entry(read(b.user(version))), "updated") for version in range(100)], [])
    lines = [json.loads(line) for line in capsys.readouterr().err.splitlines()]
    logged = [(line["event"], line["version"]) for line in lines]
    assert logged == [("talent event", version) for version in range(100)]

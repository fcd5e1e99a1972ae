from tasks.event_log import log_event
from tests.reading.records import read
from tests.support import builders as b


def test_a_long_correlation_id_is_cut_in_the_log(capsys):
    log_event(read(b.user() | {"CorrelationId": "c" * 100_000}), "created")
    line = capsys.readouterr().err
    assert "c" * 200 in line and len(line) < 1_000

"""Large records do not make large processes. The benchmark runs these at their full size."""

import pytest

from tests.support import builders as b
from tests.support.memory import largest_peak, run_measured
from tests.support.waiting import wait_for

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("new_interpreters")]

MOST_MEGABYTES = 400


def test_a_backlog_of_large_legal_records_and_then_their_blocks_fits_in_memory(deployment):
    keys = [b.new_id() for _ in range(700)]
    deployment.send(b.tenant())
    for key in keys:
        deployment.send(b.user(id=key, PhoneNumber=None, FullName=b.full_name("x" * 240_000)))
    deployment.start("bridge", "worker", "beat", "news")
    authors = "SELECT count(*) FROM news.author_replicas WHERE status = :status"
    wait_for(lambda: deployment.db.value(authors, status="Active") == len(keys), 120)

    deployment.send(*[b.user_blocked(2, key) for key in keys])  # Small, but their rows are not.

    wait_for(lambda: deployment.db.value(authors, status="Blocked") == len(keys), 120)
    assert largest_peak(deployment) < MOST_MEGABYTES


def test_oversized_records_are_stored_replayed_and_discarded_within_memory(deployment, status):
    for _ in range(300):
        deployment.send_raw(deployment.topics.users_topic, b.new_id(), "x" * 900_000)
    deployment.start("bridge", "worker", "beat")
    peaks = []
    for action in ("replay", "discard"):
        wait_for(lambda: status()["dead_letters"] == 300, 120)
        peaks.append(run_measured(deployment, "dlq", action, "--all", "--reason", "too large"))

    assert (status()["dead_letters"], status()["pending"]) == (0, 0)
    assert max(*peaks, largest_peak(deployment)) < MOST_MEGABYTES

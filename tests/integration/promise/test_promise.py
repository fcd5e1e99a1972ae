"""Whatever the timing and the redeliveries, the tables end as the model says."""

import os
from collections import defaultdict
from random import Random

import pytest

from tests.support import stored
from tests.support.histories import assert_tables_match, delivery, history, model


@pytest.mark.parametrize("seed", range(int(os.environ.get("PROMISE_SEEDS", 24))))
def test_any_delivery_of_a_random_history_ends_as_the_model_says(sync, database, setting, seed):
    random = Random(seed)
    setting("RETRY_ATTEMPTS", str(seed % 3))  # Many pass through the DLQ.
    setting("RETRY_BASE_SECONDS", "300")
    events = history(random, length=150, companies=4, users=8)

    pending = delivery(random, events, delay=random.choice([5, 40, 400]))
    while pending:
        size = random.choice([1, 1, 2, 5, 30, 100])
        sync.store(*pending[:size])
        del pending[:size]
        random.choice([sync.work, sync.work, sync.retry, lambda: None])()
    sync.work()

    assert_tables_match(database, model(events))
    versions = defaultdict(list)
    for row in stored.written_messages(database):
        if row["event_type"] != "UserAccessChangedKafkaEvent":
            versions[row["key"]].append(row["payload"]["Version"])
    assert [each for each in versions.values() if each != list(range(1, len(each) + 1))] == []

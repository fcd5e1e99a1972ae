"""Ids on their way to PostgreSQL."""

import time
from uuid import UUID, uuid4

import pytest

from db.bulk import as_array, new_ids, run
from db.engine import transaction
from domain.events import NIL


@pytest.mark.parametrize(
    "ids", [[], [NIL], [UUID(int=2**128 - 1), *(uuid4() for _ in range(3_000))]]
)
def test_an_array_of_uuids_arrives_whole_and_in_order(database, ids):
    with transaction() as connection:
        assert run(connection, "SELECT CAST(:ids AS uuid[])", ids=as_array(ids)).scalar() == ids


def test_new_ids_are_distinct_and_begin_with_the_time():
    before = time.time_ns() // 1_000_000
    batches = [[UUID(bytes=each) for each in new_ids(50)] for _ in range(200)]
    after = time.time_ns() // 1_000_000

    ids = [each for batch in batches for each in batch]
    assert len(set(ids)) == 10_000
    assert all(batch == sorted(batch) for batch in batches)
    assert all(each.version == 7 and before <= each.int >> 80 <= after for each in ids)

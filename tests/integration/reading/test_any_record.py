"""Whatever comes, the reader gives an event or a refusal that can be stored and shown."""

import json

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from db import queue
from db.engine import engine
from domain.entries import Arrival, Entry
from domain.records import Record
from domain.wire.reader import Reader
from tests.support import builders as b
from tests.support.stored import PARSE_STORED_EVENTS

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=300,
    suppress_health_check=list(HealthCheck),
)

PERSONAL = ["Образец Образцов", "Sample Person", "sample.person@example.com", "+7 916 123-45-67 x"]
AWKWARD = [
    *("\0", "a\ud800", "\udc00\ud800", "\\u0000", "\uffff", " ", "0", "9" * 5000, "{}", ";", ","),
    *("0001-01-01T00:00:00", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59.9999999-12:00"),
    *(-1, 2**63, 2**64, 10**400, 79161234567, [], [[]], {}, b.USER, "UserDeletedEvent"),
]
scalars = st.one_of(
    st.sampled_from([None, True, *PERSONAL, *AWKWARD]),
    st.integers(),
    st.floats(),
    st.text(st.characters(exclude_categories=()), max_size=8),
)
anything = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=4
)
READERS = [
    Reader(),
    Reader("US", ["UserDeletedEvent"], {"Status": {0: "Blocked", 1: "Frozen"}}),
    Reader(
        envelope={"EventId": "header:h", "OccurredAt": "timestamp", "CorrelationId": "header:h"}
    ),
    Reader(envelope={"EventType": "header:h", "Payload": "body", "EventId": "body"}),
    Reader(
        fields={"User": {"Id": ["Id.Value", "Key"], "FullName": "Email"}}, ignored_fields=["a.b"]
    ),
]


def places(value):
    for name, member in value.items():
        yield value, name
        if isinstance(member, dict):
            yield from places(member)


def samples():
    return [b.user(), b.tenant(), b.user_blocked(2), b.user()["Payload"]]


@st.composite
def damaged_events(draw):
    event = samples()[draw(st.integers(0, 3))]
    spots = list(places(event))
    for index in draw(st.lists(st.integers(0, len(spots) - 1), max_size=3)):
        parent, name = spots[index]
        parent[name] = draw(anything)
    value = json.dumps(event).encode()
    cut = draw(st.integers(0, len(value)))
    return value[:cut] + draw(st.just(b"") | st.binary(max_size=2)) + value[cut:]


records = st.builds(
    Record,
    position=st.just("topic/0/0"),
    value=damaged_events() | st.binary() | anything.map(lambda each: json.dumps(each).encode()),
    timestamp=st.integers(-(2**63), 2**63 - 1) | st.just(0),
    key=st.none() | st.binary(max_size=17),
    headers=st.tuples(st.tuples(st.sampled_from(["h", "traceparent"]), st.none() | st.binary())),
    imported=st.booleans(),
)


def assert_storable(pairs):
    """Assert that no flaw quotes personal data, and that the queue gives each event back unchanged."""
    arrivals = [Arrival(record, Entry(reader.read(record))) for record, reader in pairs]
    for each in arrivals:
        event = each.event
        assert event.flaw or event.status or event.kind == "Ignored"
        shown = event.flaw.detail if event.flaw else ""
        assert shown.isascii()
        assert not any(part in shown for part in ("Sample", "sample", "916"))
    with engine().connect() as connection:
        queue.add(connection, arrivals)
        connection.exec_driver_sql(PARSE_STORED_EVENTS)  # Unescapes each text.
        ids = {each.event.aggregate_id for each in arrivals}
        back = [
            entry.event
            for kind in ("Tenant", "User")
            for entry in queue.try_take(connection, kind, ids, len(arrivals)).entries
        ]
    assert len(back) == len(arrivals)
    assert set(back) == {each.event for each in arrivals}


@seeded
@given(record=records)
def test_any_record_gives_an_event_or_a_refusal(database, record):
    assert_storable([(record, reader) for reader in READERS])


@pytest.mark.parametrize("reader", READERS[:2], ids=["default", "configured"])
def test_any_awkward_value_in_any_field_gives_an_event_or_a_refusal(database, reader):
    pairs = []
    for event in samples():
        for parent, name in list(places(event)):
            kept = parent[name]
            for awkward in [*PERSONAL, *AWKWARD]:
                parent[name] = awkward
                value = json.dumps(event).encode()
                pairs.append((Record(str(len(pairs)), value, 0, imported=True), reader))
            parent[name] = kept
    assert_storable(pairs)

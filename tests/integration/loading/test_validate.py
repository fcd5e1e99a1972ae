"""`validate` says how a sample reads, and drafts the settings that fit it."""

import json
import re
from pathlib import Path
from uuid import UUID

from domain.records import SIZE_LIMIT
from tests.support import builders as b
from tests.support.released import ROOT

EXAMPLES = ROOT / "examples"
SAMPLE = EXAMPLES / "other-names.jsonl"


def draft(ran):
    return ran.out.partition("validate again.\n")[2]


def test_the_manuals_worked_example_fails_and_then_passes_with_the_drafted_settings(cli):
    page = (ROOT / "docs/messages.md").read_text(encoding="utf-8")
    shown = re.findall(r"\$ talent-sync validate examples/other-names.jsonl\n([^`]+)```", page)

    first = cli("validate", SAMPLE)
    Path(".env").write_text(draft(first))
    second = cli("validate", SAMPLE)

    assert [(first.code, first.out), (second.code, second.out)] == [(1, shown[0]), (0, shown[1])]


def test_a_draft_keeps_the_present_settings_and_leaves_a_gap_where_it_cannot_guess(
    cli, export, setting
):
    setting("EVENT_TYPES", {"Gone": "UserDeletedEvent"})
    sample = export(
        b.user() | {"EventType": "A.UserLoggedIn"}, b.user(Status=3), b.user(Status="New")
    )
    assert [line for line in draft(cli("validate", sample)).splitlines() if line[0] != "#"] == [
        """TALENT_SYNC_EVENT_TYPES='{"Gone": "UserDeletedEvent", "UserLoggedIn": "?"}'""",
        """TALENT_SYNC_ENUM_NUMBERS='{"Status": {"3": "?"}}'""",
        """TALENT_SYNC_ENUM_NAMES='{"Status": {"New": "?"}}'""",
    ]


def test_the_summary_shows_nothing_that_may_be_personal(cli, export):
    event = b.user(Status="Вера Образцова", Seen={"vera@example.com": 1, b.PHONE: 1})
    ran = cli(
        "validate", export(event, b.user(Status=79161234567), b.user() | {"EventType": b.PHONE})
    )
    assert "Unknown members: User Seen.* (1)" in ran.out
    assert draft(ran).endswith("""TALENT_SYNC_IGNORED_FIELDS='["Seen"]'\n""")
    assert ran.out.isascii() and "vera" not in ran.out and "916" not in ran.out


def test_validate_needs_no_server_and_prints_no_personal_data(cli):
    ran = cli("validate", EXAMPLES / "export.jsonl")
    assert ran.code == 0
    assert "version 0, Active; empty: middle_name, email" in ran.out
    assert ran.out.isascii()
    assert "example.com" not in ran.out
    assert "+79000000002" in cli("validate", EXAMPLES / "export.jsonl", "--values").out


def test_validate_names_the_line_and_the_field(cli, export):
    ran = cli("validate", export(b.tenant(), b.user(PhoneNumber="12"), {"Name": "x" * SIZE_LIMIT}))
    assert ran.code == 1
    assert "line 2: IDENTITY_SYNC_INVALID_EVENT: PhoneNumber" in ran.out
    assert "line 3: IDENTITY_SYNC_INVALID_EVENT: the record is over the size limit" in ran.out


def test_validate_reads_kafka_records_with_their_headers(cli, setting):
    by_hand = (EXAMPLES / "cap-record.json").read_bytes()
    headers = ["cap-msg-id", "7", "cap-msg-type", "UserUpsertedEvent", "empty", None]
    by_kcat = {
        "topic": "t",
        "ts": 1,
        "headers": headers,
        "key": None,
        "payload": json.dumps(b.user()["Payload"]),
    }
    stdin = by_hand + json.dumps(by_kcat).encode()
    assert cli("validate", "--kafka", "-", stdin=stdin).out.count("EventType is missing") == 2

    places = {"EventId": "header:cap-msg-id", "EventType": "header:cap-msg-type"}
    places |= {"OccurredAt": "timestamp", "Payload": "body"}
    setting("ENVELOPE", json.dumps(places))
    setting("ENUM_NUMBERS", '{"Status": {"0": "Active"}}')
    ran = cli("validate", "--kafka", "-", stdin=stdin)
    assert (ran.code, ran.out.count("UserUpsertedEvent for")) == (0, 2)


def test_a_kcat_line_may_have_a_key_of_raw_bytes(cli):
    key = UUID(b.USER).bytes_le.replace(b"\x00", b"\\u0000").replace(b"\x01", b"\\u0001")
    ran = cli("validate", "--kafka", "-", stdin=b'{"key": "%s", "payload": null}' % key)
    assert (ran.code, f"a tombstone for {b.USER}" in ran.out) == (0, True)

"""`validate` sums up a sample, and drafts the settings that fit it."""

import re
from pathlib import Path

from runtime.settings import Settings
from tests.support import builders as b
from tests.support.released import ROOT

SAMPLE = ROOT / "examples/other-names.jsonl"


def draft(ran):
    return ran.out.partition("validate again.\n")[2]


def test_the_manuals_worked_example_fails_and_then_passes_with_the_drafted_settings(cli):
    page = (ROOT / "docs/messages.md").read_text(encoding="utf-8")
    shown = re.findall(r"\$ talent-sync validate examples/other-names.jsonl\n([^`]+)```", page)

    first = cli("validate", SAMPLE)
    Path(".env").write_text(draft(first))
    Settings.load.cache_clear()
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

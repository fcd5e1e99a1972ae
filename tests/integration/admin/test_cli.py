"""What the commands print, ask and refuse."""

import pytest

from tests.integration.common import Terminal, make_roles_look_alive
from tests.support import builders as b
from tests.support import stored


def test_status_tells_a_held_up_sync_from_one_that_needs_a_person(cli, sync, database):
    assert "Not running: bridge, worker, beat, news." in cli("status").out
    make_roles_look_alive()
    assert cli("status").out.startswith("All is well.")
    sync.together(b.tenant(id=b.OTHER_COMPANY, Type="Bank"), b.user_blocked(2))
    ran = cli("status")
    assert (ran.code, cli("status", "--json").json["healthy"]) == (0, True)
    assert "1 dead letter to replay" in ran.out
    assert "1 aggregate awaiting a snapshot" in ran.out
    assert b.USER in cli("awaiting").out
    sync.store(b.tenant())
    stored.age(database, "open entries", by="10 minutes")
    assert "The oldest pending event is 10 min old." in cli("status").out
    assert cli("status", "--json").json["healthy"] is False


def test_a_mistake_is_one_line_and_changes_nothing(cli, pin, conflict):
    for code, *arguments in (
        (1, "inspect", b.new_id()),
        (1, "inspect", "nobody@example.com"),
        (1, "inspect", "who"),
        (2, "inspect", " "),
        (2, "inspect", "\udcff@example.com"),
        (2, "dlq", "list", "--code", "NOPE"),
        (2, "dlq", "replay"),
        (2, "dlq", "replay", "seven"),
        (2, "dlq", "replay", conflict, "--all"),
        (2, "dlq", "replay", conflict, "--reason", "\udcff"),
        (1, "dlq", "replay", conflict, 999),
        (1, "dlq", "replay", 2**70),
        (2, "dlq", "discard", "--all"),
        (2, "dlq", "discard", "--code", "", "--reason", "an empty variable"),
        (2, "conflicts", "take-number", conflict),
        (1, "conflicts", "take-number", 999, "--reason", "checked"),
    ):
        ran = cli(*arguments)
        assert (ran.code, ran.out, ran.err.count("\n")) == (code, "", 1), arguments
        assert "unexpected" not in ran.err
    assert pin.letter_codes() == ["PHONE_CONFLICT"]


@pytest.mark.parametrize(("answer", "left"), [("n\n", 1), ("y\n", 0)])
def test_a_terminal_is_asked_before_a_discard(cli, pin, conflict, answer, left):
    ran = cli("dlq", "discard", "--all", "--reason", "test data", stdin=Terminal(answer))
    assert "Discard 1 dead letter?" in ran.err
    assert len(pin.letters()) == left


def test_markup_and_escapes_are_printed_as_text(cli, sync, pin):
    name = "[bold]A\x1b[2J\x9b\x7f\u202e\nB"
    sync.together(b.tenant(Name=name), name.encode())
    assert r"[bold]A\u001b[2J\u009b\u007f\u202e\nB" in cli("inspect", b.COMPANY).out
    assert cli("inspect", b.COMPANY, "--json").json["row"]["name"] == name
    for ran in (
        cli("inspect", b.COMPANY, "--json"),
        cli("dlq", "reveal", pin.letters()[0]["id"], "--reason", name),
        cli("audit"),
    ):
        assert "[bold]" in ran.out
        assert ran.out.replace("\n", "").isprintable()

"""`import`, through the queue and the ordinary rules."""

import json
import re

import pytest

from admin.actions.audit import os_user
from tests.support import builders as b
from tests.support import stored


def bare(*events):
    return [event["Payload"] for event in events]


def counts(ran):
    return {name: int(n) for name, n in re.findall(r"^  (\w+) +(\d+)", ran.out, re.M) if int(n)}


def test_snapshots_and_envelopes_come_in_any_order(cli, export, sync, pin):
    ran = cli("import", export(b.user_blocked(2), b.user()["Payload"]))
    sync.work()
    assert (ran.code, pin.user()) == (0, {})
    assert cli("import", "-", stdin=json.dumps(bare(b.tenant())).encode()).code == 0
    sync.work()
    assert (pin.user()["status"], pin.user()["replica_version"]) == ("Blocked", 2)
    assert [row["payload"].get("Status") for row in pin.outbox()] == [None, "Blocked", None]


def test_an_old_export_never_undoes_a_newer_block(cli, export, sync, pin):
    sync.one_by_one(b.tenant(), b.user(1), b.user_blocked(3))
    cli("import", export(*bare(b.user(1), b.user(2, Email="second@example.com"))))
    sync.work()
    assert (pin.user()["status"], pin.user()["email"]) == ("Blocked", "second@example.com")


def test_running_again_after_an_interruption_repeats_nothing(cli, export, sync, pin):
    whole = json.dumps(bare(b.tenant(), b.user()))
    ran = cli("import", export(whole[:-30]))
    assert (ran.code, ran.err.count("\n")) == (1, 1)
    assert "Stopped after storing 1" in ran.out
    sync.work()
    assert "Stored 1 for the workers; 1 had been stored before" in cli("import", export(whole)).out
    sync.work()
    assert "Stored 0" in cli("import", export(whole)).out
    assert (pin.history(b.COMPANY), pin.history()) == (["applied"], ["applied"])


def test_a_bad_item_is_named_and_the_rest_are_imported(cli, export, sync, pin):
    other = b.user(id=b.OTHER_USER, Version="x")
    ran = cli("import", export('{"Id": ', *bare(b.tenant(), other, b.user())))
    sync.work()
    assert ran.code == 1
    assert re.fullmatch(r"line 1: .* not JSON .*\nline 3: .*: Version .*\n", ran.err)
    assert "Read 4: tenants 1, users 1, status events 0, ignored 0, bad 2." in ran.out
    assert (pin.user()["status"], pin.letters()) == ("Invited", [])


def test_a_snapshot_with_a_bad_field_still_takes_away(cli, export, sync, pin):
    sync.one_by_one(b.tenant(), b.user(1))
    path = export(*bare(b.user(2, Status="Blocked", PhoneNumber="12")))
    for _ in range(3):
        ran = cli("import", path)
        sync.work()
        assert (ran.code, pin.letter_codes()) == (1, ["INVALID_EVENT"])
    assert ran.err.startswith("line 1: IDENTITY_SYNC_INVALID_EVENT: PhoneNumber")
    assert pin.user()["status"] == "Blocked"


def test_importing_a_corrected_snapshot_closes_its_dead_letter(cli, export, sync, pin):
    for phone in ("12", b.PHONE):
        cli("import", export(*bare(b.tenant(), b.user(PhoneNumber=phone))))
        sync.work()
    assert (pin.user()["phone_number"], pin.letters()) == (b.PHONE, [])


def test_a_replay_applies_what_failed_under_the_old_settings(cli, export, sync, pin, setting):
    cli("import", export(*bare(b.tenant(Type=0))))
    user = b.user()
    sync.together({"id": user["EventId"], "data": user.pop("Payload")} | user)
    assert sorted(pin.letter_codes()) == ["INVALID_EVENT", "UNKNOWN_ENUM"]
    setting("ENUM_NUMBERS", '{"Type": {"0": "Developer"}}')
    setting("ENVELOPE", '{"Payload": "body:data"}')
    assert cli("dlq", "replay", "--all").code == 0
    sync.work()
    assert (pin.company()["type"], pin.user()["status"]) == ("Developer", "Invited")
    assert pin.letters() == []


def test_a_dry_run_reports_and_writes_nothing(cli, export, database):
    ran = cli("import", export(b.tenant(), b.user(Status="Frozen")), "--dry-run", "--wait")
    assert (ran.code, counts(ran)) == (1, {})
    assert "tenants 1, users 0" in ran.out
    assert (stored.open_entries(database), stored.audit(database)) == ([], [])


def test_an_import_is_recorded_with_who_and_why(cli, export, database):
    path = export(b.tenant())
    cli("import", path, "--reason", "first load")
    [entry] = stored.audit(database)
    assert (entry["actor"], entry["action"], entry["reason"]) == (os_user(), "import", "first load")
    assert entry["details"]["origin"] == str(path)


def test_waiting_reports_this_runs_items_by_cause(cli, export, sync, pin, request):
    sync.one_by_one(b.tenant(2), b.user(1))
    pin.add_investor(b.THIRD_PHONE)
    request.getfixturevalue("worker")
    items = bare(
        b.user(id=b.OTHER_USER, TenantId=b.OTHER_COMPANY, PhoneNumber=None),
        b.tenant(id=b.OTHER_COMPANY),
        b.tenant(1),
        b.user(2),
        b.user(id=b.new_id(), PhoneNumber=b.THIRD_PHONE),
        b.user(id=b.new_id(), PhoneNumber=None, TenantId=b.new_id()),
    )
    ran = cli("import", export(*items), "--wait")
    assert counts(ran) == {"created": 2, "updated": 1, "skipped": 1, "waiting": 1, "refused": 1}
    for cause in ("stale", "COMPANY_NOT_FOUND", "PHONE_CONFLICT"):
        assert f"{cause} 1)" in ran.out
    assert ran.code == 1


def test_waiting_gives_up_when_no_worker_runs(cli, export, pin):
    ran = cli("import", export(b.tenant()), "--wait", "--patience", 0)
    assert (ran.code, pin.history(b.COMPANY)) == (1, ["pending"])
    assert "no worker has taken any of the 1 stored items" in ran.err


@pytest.mark.parametrize("arguments", [[], ["file", "--from-api", "http://127.0.0.1/"]])
def test_an_import_takes_exactly_one_source(cli, arguments):
    ran = cli("import", *arguments)
    assert (ran.code, ran.err) == (2, "talent-sync: give either FILE or --from-api URL\n")

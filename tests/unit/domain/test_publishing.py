"""Which messages an event publishes, and under which Versions."""

import json

from tests.support import builders as b
from tests.support.pure import a_company, a_user


def test_each_applied_event_publishes_a_snapshot_even_if_nothing_changed():
    user = a_user(b.user())
    user.gets(b.user(2), b.user_unblocked(3))
    assert user.published() == [("UserUpserted", 2), ("UserUpserted", 3)]


def test_a_suspension_is_published_just_before_its_snapshot_at_creation_too():
    company = a_company()
    company.gets(b.tenant(40, Status="Blocked"))
    assert json.loads(company.replica.messages[0].payload)["Reason"] == "TalentBlocked"
    assert company.published() == [("CompanySuspended", 1), ("CompanyUpserted", 2)]


def test_only_entering_blocked_publishes_the_block():
    user = a_user(b.user(), b.user_blocked(2))
    user.gets(b.user_blocked(3))
    assert user.published() == [("UserUpserted", 4)]


def test_version_continues_from_what_other_pin_code_published():
    user = a_user(b.user())
    user.pin_sets(version=17)
    user.gets(b.user(2))
    assert user.published() == [("UserUpserted", 18)]


def test_events_applied_together_keep_all_their_effects():
    user = a_user(b.user())
    user.gets(b.user_blocked(2), b.user_unblocked(3))
    assert user.replica.revokes_sessions
    assert user.published() == [("UserBlocked", 2), ("UserUpserted", 3), ("UserUpserted", 4)]


def test_a_slug_is_transliterated_lower_case_never_empty_and_made_once():
    assert a_company(b.tenant(), b.tenant(2, Name="Renamed")).row.slug == "ooo-severnyi-kvartal"
    assert a_company(b.tenant(Name="«»!")).row.slug == "company"
    assert a_company(b.tenant(Name="A"), taken_slugs=["a"]).row.slug == "a-c0000000"

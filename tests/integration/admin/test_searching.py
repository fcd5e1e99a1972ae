"""Search finds what a caller knows."""

from contextlib import closing

import psycopg
import pytest

from admin.actions import audit
from admin.actions.people import find
from tasks.periodic import prune
from tests.support import builders as b
from tests.support import stored
from tests.support.database import Database, migrate
from tests.support.pin import Pin


def found(query):
    return [(str(each.id), each.matched_by) for each in find(query).items]


@pytest.mark.parametrize(
    ("query", "by"),
    [
        ("северный", "name"),
        ("КВАРТАЛ", "name"),
        ("кварт север", "name"),
        ('ООО "Северный квартал"', "name"),
        ("СК", "name"),
        ("0274000001", "INN"),
        (" 1020200000001", "OGRN"),
    ],
)
def test_a_company_is_found_by_any_word_of_its_name_its_inn_or_its_ogrn(cli, sync, query, by):
    sync.together(b.tenant(), b.tenant(id=b.OTHER_COMPANY, Name="Южный берег", Requisites=None))

    assert found(query) == [(b.COMPANY, by)]
    assert cli("inspect", query, "--json").json["id"] == b.COMPANY


def test_letter_case_does_not_matter_in_a_database_with_the_c_locale(postgres, setting, database):
    with psycopg.connect(postgres.url(), autocommit=True) as connection:
        connection.execute("CREATE DATABASE plain TEMPLATE template0 LOCALE 'C' ENCODING 'UTF8'")
    migrate(postgres.url("plain"))
    with closing(Database(postgres.url("plain"))) as plain:
        Pin(plain).add_company(b.COMPANY)
        Pin(plain).update_company(name="«Зелёный» Дом")
        stored.add_to_audit(plain, actor="Ольга О.")
    setting("DATABASE_URL", postgres.url("plain"))

    assert found("ЗЕЛЕНЫЙ дом") == [(b.COMPANY, "name")]
    assert [each.actor for each in audit.trail("ольга", None, None)] == ["Ольга О."]


@pytest.mark.parametrize("query", ["%", "_", "' OR ''='", "\\", "a:* | b", "(", "я" * 1_000])
def test_a_query_is_only_text(sync, query):
    sync.together(b.tenant(), b.user())
    assert found(query) == []


def test_ten_digits_find_both_an_inn_and_a_phone(sync):
    sync.together(b.tenant(Requisites={"Inn": b.PHONE[2:]}), b.user())
    assert found(b.PHONE[2:]) == [(b.COMPANY, "INN"), (b.USER, "phone")]


def test_a_ticket_finds_both_of_its_users(database, conflict):
    ticket = database.value("SELECT id::text FROM identity.care_tickets")
    assert found(ticket) == [(b.USER, "ticket"), (b.INVESTOR, "ticket")]


@pytest.mark.parametrize("state", ["applied", "set aside", "queued"])
@pytest.mark.parametrize("event_id", [b.new_id(), "evt-17"], ids=["a UUID", "text"])
def test_an_event_id_and_a_correlation_id_find_their_user(sync, state, event_id):
    sync.together(b.tenant())
    event = b.user(Status="Odd" if state == "set aside" else "Active")
    sync.store(event | {"EventId": event_id, "CorrelationId": "Call 7"})
    if state != "queued":
        sync.work()
        sync.store(*[b.tenant(id=b.new_id()) for _ in range(1_000)])

    assert found(event_id) == [(b.USER, "event id")]
    assert found("Call 7") == [(b.USER, "correlation id")]


def test_a_company_that_is_only_a_dead_letter_and_an_archived_user_are_found(sync):
    sync.one_by_one(b.tenant(), b.user(Status="Deleted"))
    sync.together(b.tenant(id=b.OTHER_COMPANY, Name="Южный берег", Type="Bank"))

    [company] = find("берег").items
    assert (company.name, company.status) == ("Южный берег", None)
    assert found(b.PHONE) == [(b.USER, "phone")]


def test_long_values_are_stored_all_the_same(sync, pin):
    long = "".join(b.new_id() for _ in range(500))
    sync.together(
        b.tenant(Requisites={"Inn": long}),
        b.user(Email=f"{long}@x.example") | {"CorrelationId": long},
    )
    assert (pin.company()["inn"], pin.letters()) == (long, [])


def test_results_are_masked_and_say_when_there_are_more(api, sync):
    sync.together(b.tenant(), b.user(), *[b.tenant(id=b.new_id()) for _ in range(50)])

    [user] = api.post("/aggregates/search", json={"query": b.PHONE}).json()["items"]
    wide = api.post("/aggregates/search", json={"query": "квартал"}).json()

    assert (user["name"], user["type"]) == ("О*** О***", "DeveloperManager")
    assert user["company_name"] == "ООО «Северный квартал»"
    assert (len(wide["items"]), wide["has_more"]) == (50, True)


def test_a_company_lists_its_users(api, cli, sync):
    ids = sorted(b.new_id() for _ in range(3))
    sync.together(b.tenant(), *[b.manager(key) for key in ids])

    first = api.get(f"/aggregates/Tenant/{b.COMPANY}/users?limit=2").json()
    rest = api.get(f"/aggregates/Tenant/{b.COMPANY}/users?cursor={first['next_cursor']}").json()

    assert [each["id"] for each in first["items"] + rest["items"]] == ids
    assert all(key in cli("inspect", b.COMPANY).out for key in ids)


@pytest.fixture
def companies(sync):
    """Add companies, and return their ids by name. The first has the INN 7707083893."""
    names = (
        "Северный квартал",
        "ПИК",
        "Дон-Строй",
        "А101",
        "Стройинвест",
        "Инвест-Строй",
        "Самолёт",
    )
    ids = {name: b.new_id() for name in names}
    sync.together(
        *[
            b.tenant(id=ids[name], Name=name, Requisites={"Inn": f"770708389{n + 3}"})
            for n, name in enumerate(names)
        ]
    )
    return ids


def test_a_company_is_found_by_what_a_caller_says(companies):
    for query, name, is_exact in (
        ("ООО Северный квартал", "Северный квартал", True),
        ("ГК ПИК", "ПИК", True),
        ("Донстрой", "Дон-Строй", False),
        ("А 101", "А101", False),
        ("ИНН 7707 083 893", "Северный квартал", True),
        ("Строй-Инвест", "Стройинвест", False),
        ("Самалет", "Самолёт", False),
        ("Северный квартал Уфа", "Северный квартал", False),
    ):
        best = find(query).items[0]
        assert (best.name, best.exact) == (name, is_exact), query
    assert found("Санаторий") == []


def test_only_an_exact_match_is_jumped_to_and_namesakes_show_their_inn(
    cli, console, sync, companies
):
    assert console.submit("/search", query="пик").url.path.endswith(companies["ПИК"])
    assert "Nothing matches exactly" in console.submit("/search", query="Донстрой").text
    assert "Nothing matches exactly" in cli("inspect", "Донстрой").out
    ran = cli("inspect", "Самалет")
    assert (ran.code, companies["Самолёт"] in ran.out) == (1, True)

    sync.together(b.tenant(Name="ПИК"))
    page = console.submit("/search", query="ПИК").text
    assert "INN 0274000001" in page and "INN 7707083894" in page


def test_whoever_had_a_number_or_an_email_is_found_until_the_history_is_pruned(
    console, sync, database
):
    sync.one_by_one(b.tenant(), b.user())
    sync.together(b.user(2, PhoneNumber=b.THIRD_PHONE), b.user(3, PhoneNumber=None, Email=None))
    assert found(b.THIRD_PHONE) == [(b.USER, "former phone")]
    assert found("Sample.Manager@example.com") == [(b.USER, "former email")]
    assert "former phone" in console.submit("/search", query=b.PHONE).text

    sync.together(b.user(id=b.OTHER_USER))
    assert found(b.PHONE) == [(b.OTHER_USER, "phone"), (b.USER, "former phone")]
    stored.age(database, "other changes", by="15 days")
    prune()
    assert found(b.PHONE) == [(b.OTHER_USER, "phone")]


def test_a_taken_number_finds_its_former_holder(cli, sync, conflict):
    cli("conflicts", "take-number", conflict, "--reason", "checked")
    sync.work()
    assert found(b.PHONE) == [(b.USER, "phone"), (b.INVESTOR, "former phone")]


def test_a_discarded_conflict_is_found_by_its_phone_and_email(cli, conflict):
    cli("dlq", "discard", conflict, "--reason", "test data")
    assert found(b.PHONE) == [(b.INVESTOR, "phone"), (b.USER, "claimed phone")]
    [claimant] = find("sample.manager@example.com").items
    assert (claimant.matched_by, claimant.name) == ("claimed email", "О*** О***")

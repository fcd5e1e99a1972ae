"""Search finds what a caller knows."""

import psycopg
import pytest

from admin.actions.searching import find
from tests.support import builders as b
from tests.support.database import migrate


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
    with psycopg.connect(postgres.url("plain")) as connection:
        connection.execute(
            "INSERT INTO identity.companies (id, type, name, slug, status) "
            "VALUES (%s, '', '«Зелёный» Дом', '', '')",
            [b.COMPANY],
        )
    setting("DATABASE_URL", postgres.url("plain"))

    assert found("ЗЕЛЕНЫЙ дом") == [(b.COMPANY, "name")]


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
    sync.store(*[b.tenant(id=b.new_id()) for _ in range(1_000 * (state != "queued"))])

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
    sync.together(b.tenant(), *[b.user(id=key, PhoneNumber=b.new_phone()) for key in ids])

    first = api.get(f"/aggregates/Tenant/{b.COMPANY}/users?limit=2").json()
    rest = api.get(f"/aggregates/Tenant/{b.COMPANY}/users?cursor={first['next_cursor']}").json()

    assert [each["id"] for each in first["items"] + rest["items"]] == ids
    assert all(key in cli("inspect", b.COMPANY).out for key in ids)

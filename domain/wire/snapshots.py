"""Reads the fields of a snapshot.

A bad field does not end the reading, because a flawed snapshot can still take access away.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar, get_args

from domain.events import CompanyType, Obstacle, TalentStatus, TenantFields, UserFields
from domain.wire import phones, spelling
from domain.wire.spelling import Flawed, identifier, members, required_identifier, text

Value = TypeVar("Value")

_STATUSES: dict[str, TalentStatus] = {name.lower(): name for name in get_args(TalentStatus)}
_TYPES: dict[str, CompanyType] = {name.lower(): name for name in get_args(CompanyType)}


class Snapshot:
    """Reads one payload. An unreadable field becomes None, and `flaw` describes the first one."""

    def __init__(self, payload: dict[str, Any], numbers: Mapping[Any, Mapping[int, str]]) -> None:
        self.payload, self.numbers = payload, numbers
        self.flaw: Obstacle | None = None

    def status(self) -> TalentStatus | None:
        return self._enum("Status", _STATUSES)

    def tenant(self) -> TenantFields:
        payload, read = self.payload, self.read
        requisites = read(members, payload.get("requisites"), "Requisites") or {}
        name = read(text, payload.get("name"), "Name")
        if name is None:
            self._keep_first_flaw(Flawed("Name is missing"))
        return TenantFields(
            name=name,
            type=self._enum("Type", _TYPES),
            logo_file_id=read(
                identifier, payload.get("logofileid", payload.get("logo")), "LogoFileId"
            ),
            legal_name=read(text, requisites.get("legalname"), "Requisites.LegalName"),
            inn=read(text, requisites.get("inn"), "Requisites.Inn"),
            kpp=read(text, requisites.get("kpp"), "Requisites.Kpp"),
            ogrn=read(text, requisites.get("ogrn"), "Requisites.Ogrn"),
            legal_address=read(text, requisites.get("legaladdress"), "Requisites.LegalAddress"),
        )

    def user(self, region: str) -> UserFields:
        payload, read = self.payload, self.read
        company_id = read(required_identifier, payload.get("tenantid"), "TenantId")
        name = read(members, payload.get("fullname"), "FullName") or {}
        first_name = read(text, name.get("firstname"), "FullName.FirstName")
        last_name = read(text, name.get("lastname"), "FullName.LastName")
        if first_name is None and last_name is None:
            self._keep_first_flaw(Flawed("FullName has neither FirstName nor LastName"))
        try:
            phone = _phone(payload.get("phonenumber", payload.get("phone")), region)
            unreadable = False
        except Flawed as error:
            self._keep_first_flaw(error)
            phone, unreadable = None, True
        return UserFields(
            company_id=company_id,
            first_name=first_name,
            last_name=last_name,
            middle_name=read(text, name.get("middlename"), "FullName.MiddleName"),
            phone_number=phone,
            email=read(text, payload.get("email"), "Email"),
            phone_unreadable=unreadable,
        )

    def _enum(self, field: str, names: Mapping[str, spelling.Name]) -> spelling.Name | None:
        numbers = self.numbers.get(field, {})
        try:
            return spelling.enum(self.payload.get(field.lower()), field, names, numbers)
        except Flawed as error:
            self._keep_first_flaw(error)
            return None

    def read(self, read: Callable[[object, str], Value], value: object, field: str) -> Value | None:
        """Return `read(value, field)`. If the value is flawed, remember the flaw and return None."""
        try:
            return read(value, field)
        except Flawed as error:
            self._keep_first_flaw(error)
            return None

    def _keep_first_flaw(self, error: Flawed) -> None:
        self.flaw = self.flaw or error.flaw


def _phone(value: object, region: str) -> str | None:
    if (written := spelling.text_or_digits(value, "PhoneNumber")) is None:
        return None
    if (number := phones.normalise(written, region)) is None:
        raise Flawed(f"PhoneNumber is not a possible number with its area code (region {region})")
    return number

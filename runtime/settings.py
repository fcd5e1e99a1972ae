"""Defines the settings in groups, so that a command needs only the groups that it uses."""

import json
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    AliasChoices,
    BeforeValidator,
    DirectoryPath,
    Field,
    HttpUrl,
    TypeAdapter,
    ValidationError,
    ValidationInfo,
    field_validator,
)
from pydantic_settings import (
    BaseSettings,
    PydanticBaseSettingsSource,
    SecretsSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from runtime.errors import MissingSetting, WrongCall
from runtime.urls import is_exposed, postgres_options, redis_address

PREFIX = "TALENT_SYNC_"
NEEDS_TLS = "over http:// the network could sign anyone in: use https://, or set OIDC_ALLOW_HTTP"

Json = BeforeValidator(lambda value: json.loads(value) if isinstance(value, str) else value)
Seconds = Annotated[float, Field(gt=0, le=86_400)]
KafkaName = Annotated[str, Field(pattern=r"^[A-Za-z0-9._-]{1,249}$")]
ClientOptions = Annotated[dict[str, str | bool | int | float], Json]
WebUrls = Annotated[str, Field(pattern=r"^https?://[^,]+(, *https?://[^,]+)*$")]


def _checked_by(reader: Callable[[str], object]) -> AfterValidator:
    """Return a validator that checks the text with `reader`, and keeps the text unchanged."""

    def check(text: str) -> str:
        reader(text)
        return text

    return AfterValidator(check)


def _check_region(code: str) -> str:
    if code == "RU":  # The library is slow to load, and the default needs no check.
        return code
    from phonenumbers import SUPPORTED_REGIONS

    if code.upper() not in SUPPORTED_REGIONS:
        raise ValueError("expected a two-letter region such as RU")
    return code.upper()


class _SecretFiles(SecretsSettingsSource):
    def __call__(self) -> dict[str, Any]:
        """Read the files in SECRETS_DIR. Drop byte-order marks, and treat an empty file as not set."""
        try:
            found = super().__call__()
        except (SettingsError, OSError) as error:
            cause = error.__cause__ or error
            problem = cause if isinstance(cause, OSError) else "a file in it is not UTF-8 text"
            raise WrongCall(f"{PREFIX}SECRETS_DIR is wrong: {problem}") from None
        texts = {name: text.removeprefix("\ufeff").strip() for name, text in found.items()}
        return {name: text for name, text in texts.items() if text}


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix=PREFIX,
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        enable_decoding=False,
        extra="ignore",
        frozen=True,
        defer_build=True,  # A command builds only the groups that it reads.
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        folder = None if cls is Secrets else Secrets.load().secrets_dir
        return init_settings, env_settings, dotenv_settings, _SecretFiles(cls, folder)

    @classmethod
    @cache
    def load(cls) -> Self:
        """Read this group once. Raise a WrongCall that names the first missing or wrong setting."""
        return cls._read()

    @classmethod
    def current(cls) -> Self:
        """Read this group again for a new connection, since a password in SECRETS_DIR may have changed.

        While the files are wrong, as in the middle of a change, return what `load` read.
        """
        if Secrets.load().secrets_dir:
            with suppress(WrongCall):
                return cls._read()
        return cls.load()

    @classmethod
    def _read(cls) -> Self:
        try:
            return cls()
        except UnicodeDecodeError:
            raise WrongCall(".env is not UTF-8 text: save it as UTF-8") from None
        except ValidationError as error:
            problem = error.errors()[0]
        name = PREFIX + str(problem["loc"][0]).upper().removeprefix(PREFIX)
        if problem["type"] == "missing":
            raise MissingSetting(f"{name} is not set: put it in the environment or in .env")
        raise WrongCall(f"{name} is wrong: {problem['msg'].removeprefix('Value error, ')}")


PostgresUrl = Annotated[str, _checked_by(postgres_options)]
WebUrl = Annotated[str, _checked_by(TypeAdapter(HttpUrl).validate_python)]


class Secrets(Settings):
    secrets_dir: DirectoryPath | None = None


class Database(Settings):
    database_url: PostgresUrl = Field(repr=False)


class NewsDatabase(Settings):
    news_database_url: PostgresUrl | None = Field(None, repr=False)


PinTable = Literal["companies", "users", "role_assignments", "refresh_sessions"]
ColumnName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]{0,62}$")]


class PinTables(Settings):
    """Describes PIN's tables to `migrate`. If a setting is not given, what was last recorded stands."""

    columns: Annotated[dict[PinTable, dict[str, ColumnName]] | None, Json] = None
    stamps: Annotated[
        dict[PinTable, dict[ColumnName, Literal["now", "uuid", "next"]]] | None, Json
    ] = None


class Redis(Settings):
    redis_url: Annotated[str, _checked_by(redis_address)] = Field(repr=False)
    redis_sentinel_master: str | None = Field(None, validate_default=True)
    redis_sentinel_password: str | None = Field(None, repr=False)

    @field_validator("redis_sentinel_master")
    @classmethod
    def _require_master_for_sentinels(cls, name: str | None, info: ValidationInfo) -> str | None:
        url = info.data.get("redis_url")
        if url and redis_address(url).is_sentinel and not name:
            raise ValueError("a sentinel:// URL needs the name of its master")
        return name


class Kafka(Settings):
    kafka_bootstrap_servers: str
    kafka_options: ClientOptions = Field({}, repr=False)


class Topics(Settings):
    tenants_topic: KafkaName = "talent.identity.tenants.v1"
    users_topic: KafkaName = "talent.identity.users.v1"
    pin_companies_topic: KafkaName = "pin.identity.companies.v1"
    pin_users_topic: KafkaName = "pin.identity.users.v1"
    pin_access_topic: KafkaName = "pin.identity.access.v1"
    bridge_group: KafkaName = "pin-identity-talent-sync"
    news_group: KafkaName = "pin-news-identity-replicas"

    @property
    def incoming(self) -> list[str]:
        return [self.tenants_topic, self.users_topic]

    @property
    def outgoing(self) -> list[str]:
        return [self.pin_companies_topic, self.pin_users_topic, self.pin_access_topic]


class Reading(Settings):
    """Describes how Talent's producer spells its records."""

    phone_region: Annotated[str, AfterValidator(_check_region)] = "RU"
    ignored_event_types: Annotated[list[str], Json] = []
    enum_numbers: Annotated[dict[Literal["Status", "Type"], dict[int, str]], Json] = {}
    envelope: Annotated[
        dict[
            Literal["EventId", "EventType", "OccurredAt", "CorrelationId", "Payload"],
            Annotated[str, Field(pattern=r"^(header:.+|body:.+|body|timestamp|schema)$")],
        ],
        Json,
    ] = {}
    # The reader checks the names in these four, since it knows the canonical ones.
    fields: Annotated[dict[str, dict[str, str | list[str]]], Json] = {}
    event_types: Annotated[dict[str, str], Json] = {}
    enum_names: Annotated[dict[str, dict[str, str]], Json] = {}
    ignored_fields: Annotated[list[str], Json] = []


class SchemaRegistry(Settings):
    schema_registry_url: WebUrls | None = Field(None, repr=False)
    schema_registry_options: ClientOptions = Field({}, repr=False)


class Work(Settings):
    task_size: int = Field(4_000, ge=1, le=5_000)
    worker_concurrency: int = Field(3, ge=1)
    retry_base_seconds: Seconds = 1
    retry_max_seconds: Seconds = 300
    retry_attempts: int = Field(13, ge=0, le=1_000)
    mass_change_limit: int = Field(100, ge=0)
    retention_days: float = Field(14, ge=0, le=36_500)
    journal_days: float = Field(400, ge=0, le=36_500)
    dlq_webhook_url: WebUrl | None = Field(None, repr=False)


class Flower(Settings):
    # Flower would take a comma as the start of another user.
    flower_password: Annotated[str, Field(pattern=r"^[^,]+$")] | None = Field(None, repr=False)


def _check_token(text: str) -> str:
    token = text.strip()
    if not (token and token.isascii() and token.isprintable()):
        raise ValueError("expected one line of ASCII text")
    return token


class TalentApi(Settings):
    talent_api_token: Annotated[str, AfterValidator(_check_token)] = Field(
        validation_alias=AliasChoices(f"{PREFIX}TALENT_API_TOKEN", "TALENT_API_TOKEN"), repr=False
    )
    talent_api_timeout_seconds: Seconds = 30
    talent_api_retries: int = Field(5, ge=0, le=100)


def _check_public_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^/?#@\s]+(/[\w~-][\w.~-]*)*/?", url, re.ASCII):
        raise ValueError("expected a host and a plain path, as in https://ops.example/talent-sync")
    return url.rstrip("/")


class Operator(Settings):
    operator: Annotated[str, Field(max_length=200)] | None = None


class Admin(Settings):
    """Configures sign-in. Without a provider, a key set or a secret, everyone is refused."""

    jwt_secret: str | None = Field(None, repr=False)
    oidc_allow_http: bool = False
    jwks_url: WebUrl | None = None
    oidc_issuer: WebUrl | None = None
    oidc_client_id: str | None = None
    oidc_client_secret: str | None = Field(None, repr=False)
    oidc_scopes: str = "openid profile"
    jwt_issuer: str | None = Field(None, validate_default=True)
    jwt_audience: str = "talent-sync"
    jwt_permissions_claim: str = "permissions"
    jwt_scope_claim: str = "scope_type"
    jwt_actor_claim: str = "preferred_username"
    public_url: Annotated[WebUrl, AfterValidator(_check_public_url)] | None = None
    flower_url: WebUrl | None = None

    @field_validator("jwks_url", "oidc_issuer")
    @classmethod
    def _require_tls(cls, url: str | None, info: ValidationInfo) -> str | None:
        if url and is_exposed(url) and not info.data.get("oidc_allow_http"):
            raise ValueError(NEEDS_TLS)
        return url

    @field_validator("oidc_client_id")
    @classmethod
    def _require_provider_for_client(cls, client: str | None, info: ValidationInfo) -> str | None:
        if client and not info.data.get("oidc_issuer"):
            raise ValueError(f"a client needs {PREFIX}OIDC_ISSUER too")
        return client

    @field_validator("jwt_issuer")
    @classmethod
    def _require_issuer_for_keys(cls, issuer: str | None, info: ValidationInfo) -> str | None:
        if info.data.get("jwks_url") and not (issuer or info.data.get("oidc_issuer")):
            raise ValueError(
                "with JWKS_URL it must be your tokens' iss, since other tenants may share those keys"
            )
        return issuer

    @property
    def root(self) -> str:
        """Return the path under which browsers reach the console, with no slash at its end."""
        return urlsplit(self.public_url or "").path

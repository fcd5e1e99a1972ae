"""Parses and checks URLs. No error quotes a URL, because it may hold a password."""

import re
import ssl
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from ipaddress import ip_address
from urllib.parse import parse_qsl, urlsplit

_ENCODING_ADVICE = "percent-encode the user and the password: write @ as %40, / as %2F and % as %25"
_CERTIFICATE_CHECKS = {
    "required": ssl.CERT_REQUIRED,
    "optional": ssl.CERT_OPTIONAL,
    "none": ssl.CERT_NONE,
}
_SWITCH = {"true": True, "false": False}
_REDIS_OPTIONS: dict[str, Callable[[str], object]] = {
    **dict.fromkeys(("socket_timeout", "socket_connect_timeout", "health_check_interval"), float),
    **dict.fromkeys(("ssl_ca_certs", "ssl_ca_path", "ssl_certfile", "ssl_keyfile"), str),
    **dict.fromkeys(("ssl_password", "ssl_ciphers", "ssl_ca_data"), str),
    "ssl_cert_reqs": lambda text: _CERTIFICATE_CHECKS[text.lower().removeprefix("cert_")],
    "ssl_check_hostname": lambda text: _SWITCH[text.lower()],
}


def is_exposed(url: str) -> bool:
    """Return whether a request to this URL would leave the machine unencrypted."""
    parts = urlsplit(url)
    is_loopback = parts.hostname == "localhost"
    with suppress(ValueError):
        is_loopback = ip_address(parts.hostname or "").is_loopback
    return parts.scheme == "http" and not is_loopback


def postgres_options(url: str) -> dict[str, str]:
    """Parse a URL into libpq's options. SQLAlchemy's `postgresql+driver://` is accepted too."""
    from psycopg import ProgrammingError, conninfo  # Slow to import, and `--help` needs none.

    url = re.sub(r"^postgresql\+\w+://", "postgresql://", url)
    # Refuse a password with a bare @ or /. libpq would read the rest of it as the host or the port,
    # and quote that in its errors.
    if re.match(r"postgres(ql)?://[^?]*[@/][^?]*@", url):
        raise ValueError(_ENCODING_ADVICE)
    try:
        options = {name: str(value) for name, value in conninfo.conninfo_to_dict(url).items()}
    except (ProgrammingError, UnicodeError):
        raise ValueError(
            f"expected postgresql://user:password@host:port/database with libpq's options; {_ENCODING_ADVICE}"
        ) from None
    if re.search(r"(^|,)[^/@,][^,]*@", options.get("host", "")):
        raise ValueError(_ENCODING_ADVICE)
    if not re.fullmatch(r"[\d,]*", options.get("port", "")):
        raise ValueError("a port is not a number")
    return options


@dataclass(frozen=True)
class RedisAddress:
    url: str  # Has no query string, because Celery would misread the options.
    timeouts: dict[str, object]
    tls: dict[str, object]  # Is empty for a connection without TLS.

    @property
    def is_sentinel(self) -> bool:
        return self.url.startswith("sentinel:")


def redis_address(text: str) -> RedisAddress:
    """Parse the URL of one Redis server, or of several Sentinels separated by semicolons."""
    urls: list[str] = []
    options: dict[str, object] = {}
    for part in re.split(r";\s*(?=\w+://)", text.strip().removesuffix(";")):
        scheme, _, rest = part.partition("://")
        place, _, query = rest.partition("?")
        if scheme.lower() not in ("redis", "rediss", "sentinel"):
            raise ValueError("expected a URL that starts with redis://, rediss:// or sentinel://")
        if not re.fullmatch(r"([^/#]*@)?(\[[\w:.%]+\]|[\w.-]*)(:\d{1,5})?(/\d*)?", place):
            raise ValueError(f"expected {scheme}://:password@host:port/number; {_ENCODING_ADVICE}")
        urls.append(f"{scheme.lower()}://{place}")
        _ = urlsplit(urls[-1]).port  # Raises if it is out of range.
        options |= {name: _redis_option(name, value) for name, value in parse_qsl(query)}
    if len(schemes := {urlsplit(url).scheme for url in urls}) > 1:
        raise ValueError("its URLs must all have one scheme")
    tls = {name: options.pop(name) for name in list(options) if name.startswith("ssl_")}
    if tls or "rediss" in schemes:
        # By default kombu accepts any certificate.
        tls = {"ssl_cert_reqs": ssl.CERT_REQUIRED} | tls
    return RedisAddress(";".join(urls), options, tls)


def _redis_option(name: str, text: str) -> object:
    if name not in _REDIS_OPTIONS:
        raise ValueError(f"it has an option other than {', '.join(_REDIS_OPTIONS)}")
    try:
        value = _REDIS_OPTIONS[name](text)
    except (ValueError, KeyError):
        value = None
    if value is None or (isinstance(value, float) and not 0 < value <= 86_400):
        raise ValueError(f"its {name} has a value that it cannot take")
    return value

"""Finds the system's programs, or says what to install."""

import os
import re
import shutil
import subprocess
from functools import cache
from pathlib import Path

from runtime.errors import Failure

_OLDEST_JAVA = 17


def _missing(what: str, package: str) -> Failure:
    return Failure(f"{what} is not installed: install it (Debian, Ubuntu: apt install {package})")


def postgres_folder() -> Path:
    """Find the folder with `initdb`, `postgres` and `pg_dump`. Debian keeps it off the PATH."""
    if initdb := shutil.which("initdb"):
        return Path(initdb).resolve().parent
    if found := list(Path("/usr/lib/postgresql").glob("*/bin/initdb")):
        return max(found, key=lambda path: float(path.parts[-3])).parent
    raise _missing("The PostgreSQL server", "postgresql")


def redis_server() -> str:
    if found := shutil.which("redis-server") or shutil.which("valkey-server"):
        return found
    raise _missing("Redis", "redis-server")


def maven() -> str:
    if found := shutil.which("mvn"):
        return found
    raise _missing("Maven, which fetches the Kafka broker,", "maven")


def java() -> str:
    """Find the first Java that is new enough for Kafka 4. The default one may not be."""
    homes = [os.environ.get("JAVA_HOME"), *sorted(Path("/usr/lib/jvm").glob("*"))]
    for name in ["java", *(f"{home}/bin/java" for home in homes if home)]:
        if (found := shutil.which(name)) and _java_version(found) >= _OLDEST_JAVA:
            return found
    raise _missing(f"Java {_OLDEST_JAVA} or later", "default-jre-headless")


@cache
def _java_version(program: str) -> int:
    answer = subprocess.run([program, "-version"], capture_output=True, text=True, check=False)
    version = re.search(r'version "(\d+)', answer.stderr)
    return int(version[1]) if version else 0

"""Hands the reader one record."""

import json

from domain.records import Record
from domain.wire.reader import Reader

KAFKA_TIME = 1_796_106_600_000  # 2026-12-01 06:30 UTC.


def read(body, *, key=None, headers=None, imported=False, timestamp=KAFKA_TIME, **settings):
    value = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
    pairs = tuple((name, text and text.encode()) for name, text in (headers or {}).items())
    record = Record("topic/0/0", value, timestamp, None, key, pairs, imported)
    return Reader(**settings).read(record)


def renamed(value, rename):
    if not isinstance(value, dict):
        return value
    return {rename(name): renamed(member, rename) for name, member in value.items()}


def camel_case(name):
    return name[0].lower() + name[1:]

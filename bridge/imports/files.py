"""Splits an export file into records, using little memory however long the file or a line is.

Streaming JSON parsers stop at the first error, and build each value whole. Here a broken or
oversized item must not affect the others, so the standard decoder runs on a sliding window.
"""

import io
import json
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from typing import IO

from domain.records import SIZE_LIMIT, Record
from runtime.errors import Failure

_WINDOW = SIZE_LIMIT + 1  # An item of more characters than this is too large.
_MOST_JUNK = 100  # If none of this many items is JSON, the file is of some other kind.

_ITEM_START = re.compile(r"[^\s,\ufeff]")  # Files that were joined keep their byte-order marks.
# Finds the next line that is not inside an indented object.
_NEXT_LINE = re.compile(r'\n(?:"\{|[ \t]*+[^\s"}\]])')
_OBJECT = re.compile(r'"?\{')  # An item may be inside a JSON string, as a record's value may.
_WRAPPER = re.compile(r'\{\s*"\$id"\s*:\s*"\d+"\s*,\s*"\$values"')  # .NET's reference handling.
_STRUCTURE = re.compile(r'\\.|["{}\[\],\n]')
# No JSON string has a line break, or the end of one item and the start of the next.
_NEVER_QUOTED = re.compile(r'\n|\}\s*,\s*\{\s*"')
_EXPECTED = (
    "expected UTF-8 JSON, with an object on each line or one array of objects. Save a workbook or "
    "other text in that form, and unpack an archive: zcat FILE | talent-sync import -"
)

_decode = json.JSONDecoder().raw_decode


def records(stream: IO[bytes], name: str, errors: str = "strict") -> Iterator[Record]:
    """Yield each item of a JSON Lines file or a JSON array.

    Broken items are yielded too, so that the reader can say what is wrong with them.
    """
    junk: list[Record] | None = []  # Held back until an item shows that the file is JSON.
    for position, text, is_json in _items(_Window(stream, name, errors)):
        record = Record(
            position, text.encode(errors=errors), int(time.time() * 1000), imported=True
        )
        if junk is None:
            yield record
        elif is_json:
            yield from [*junk, record]
            junk = None
        else:
            junk.append(record)
            if len(junk) == _MOST_JUNK:
                break
    if junk:
        raise Failure(f"{name} is not JSON: {_EXPECTED}")


def _items(window: "_Window") -> Iterator[tuple[str, str, bool]]:
    """Yield each item's position, its text, and whether it looks like a JSON object."""
    if not window.next_item():
        raise Failure(f"{window.name} is empty")
    if _WRAPPER.match(window.text, window.at):
        raise Failure(f"{window.name} holds its list in a $values wrapper: export the bare array")
    count = 0
    while window.next_item() == "[":
        window.advance(window.at + 1)
        while (first := window.next_item()) != "]":
            count += 1
            position = f"item {count} (line {window.line})"
            if not first or not (item := window.take(in_array=True)):
                raise Failure(
                    f"{window.name} is cut short at {position}, or that item has an unclosed quote or "
                    "bracket, or a line break in its text. The rest of the file was not read"
                )
            yield position, *item
        window.advance(window.at + 1)
    while window.next_item():
        position = f"line {window.line}"
        if item := window.take(in_array=False):
            yield position, *item


class _Window:
    """Holds a sliding part of the file, with the current position and line number."""

    def __init__(self, stream: IO[bytes], name: str, errors: str) -> None:
        self.name = name
        buffered = io.BufferedReader(stream)  # type: ignore[type-var]
        self.stream = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), errors)
        self.text, self.at, self.ended = "", 0, False
        self.line, self.passed = 1, 0

    def next_item(self) -> str:
        """Move to the next item and return its first character, or "" at the end of the file."""
        return self._seek(_ITEM_START)

    def take(self, in_array: bool) -> tuple[str, bool] | None:
        """Move past an item. Return its text, cut at the limit, and whether it looks like a JSON object.

        Return None for an element of an array whose end cannot be found.
        """
        self._fill()
        text, start, before = self.text, self.at, self.passed
        if is_object := bool(_OBJECT.match(text, start)):
            with suppress(ValueError, RecursionError):
                self.advance(_decode(text, start)[1])
                return text[start : self.at], True
        if not in_array:
            self._seek(_NEXT_LINE)
        elif not self._skip_element():
            return None
        length = min(self.passed - before, _WINDOW)
        return text[start : start + length], is_object and length == _WINDOW

    def advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.passed += to - self.at
        self.at = to

    def _skip_element(self) -> bool:
        """Move to the comma or bracket that ends a broken element, and return whether there is one."""
        depth, quoted = 0, False
        while token := self._seek(_STRUCTURE):
            if token == '"':
                quoted = not quoted
            elif quoted:
                if _NEVER_QUOTED.match(self.text, self.at):
                    return False  # From here on, text and structure cannot be told apart.
            elif depth == 0 and token in ",]":
                return True
            else:
                depth = max(0, depth + (token in "{[") - (token in "}]"))
            self.advance(self.at + len(token))
        return False

    def _seek(self, pattern: re.Pattern[str]) -> str:
        """Move to the next match and return it, or move to the end of the file and return ""."""
        while not (found := pattern.search(self.text, self.at)):
            if self.ended:
                self.advance(len(self.text))
                return ""
            self.advance(max(self.at, len(self.text) - 1024))  # A match may straddle two reads.
            self._fill()
        self.advance(found.start())
        return found[0]

    def _fill(self) -> None:
        """Read on, so that the window holds a whole item of the largest size."""
        if self.ended or len(self.text) - self.at >= _WINDOW:
            return
        try:
            more = self.stream.read(_WINDOW)
        except UnicodeDecodeError:
            raise Failure(f"{self.name} is not UTF-8 text: {_EXPECTED}") from None
        self.text, self.at, self.ended = self.text[self.at :] + more, 0, not more

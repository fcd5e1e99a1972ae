"""Cuts an export file into records, in little memory however long the file or a line of it is.

Streaming JSON parsers stop at the first error and build each value whole. Here a broken or
oversized item must cost only itself, so the standard decoder runs on a sliding window.
"""

import io
import json
import re
import time
from collections.abc import Iterator
from typing import IO

from domain.records import SIZE_LIMIT, Record
from runtime.errors import Failure

_WINDOW = SIZE_LIMIT + 1  # Characters. An item that does not end within it is too large.
_MOST_JUNK = 100  # So many items, and none of them JSON: it is some other kind of file.

_ITEM_START = re.compile(r"[^\s,\ufeff]")  # Files that were joined keep their byte-order marks.
# The next line that is not the inside of an indented object.
_NEXT_LINE = re.compile(r'\n[ \t]*+[^\s"}\]]')
_WRAPPER = re.compile(r'\{\s*"\$id"\s*:\s*"\d+"\s*,\s*"\$values"')  # .NET's reference handling.
_STRUCTURE = re.compile(r'\\.|["{}\[\],\n]')

_decode = json.JSONDecoder().raw_decode


def records(stream: IO[bytes], name: str, errors: str = "strict") -> Iterator[Record]:
    """Each item of JSON Lines or of an array. A broken one comes too, for the reader to refuse."""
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
        raise Failure(
            f"{name} is not JSON: expected an object on each line, or an array of objects"
        )


def _items(window: "_Window") -> Iterator[tuple[str, str, bool]]:
    if not window.next_item():
        raise Failure(f"{window.name} is empty")
    if _WRAPPER.match(window.text, window.at):
        raise Failure(f"{window.name} holds its list in a $values wrapper: export the bare array")
    count = 0
    while window.next_item() == "[":
        window.advance(window.at + 1)
        while (first := window.next_item()) not in ("]", ""):
            count += 1
            yield f"item {count} (line {window.line})", *window.take(first, in_array=True)
        if not first:
            raise window.cut_short()
        window.advance(window.at + 1)
    while first := window.next_item():
        yield f"line {window.line}", *window.take(first, in_array=False)


class _Window:
    def __init__(self, stream: IO[bytes], name: str, errors: str) -> None:
        self.name = name
        buffered = io.BufferedReader(stream)  # type: ignore[type-var]
        self.stream = io.TextIOWrapper(buffered, json.detect_encoding(buffered.peek(4)), errors)
        self.text, self.at, self.ended = "", 0, False
        self.line, self.passed = 1, 0

    def next_item(self) -> str:
        """Move to the next item, and return its first character, or nothing at the end."""
        return self._seek(_ITEM_START)

    def take(self, first: str, in_array: bool) -> tuple[str, bool]:
        """The item's text, as far as the limit, and whether it looks like a JSON object."""
        self._fill()
        text, start, before = self.text, self.at, self.passed
        try:
            if first == "{":
                self.advance(_decode(text, start)[1])
                return text[start : self.at], True
        except (ValueError, RecursionError):
            pass
        if in_array:
            self._skip_element()
        else:
            self._seek(_NEXT_LINE)
        length = min(self.passed - before, _WINDOW)
        return text[start : start + length], first == "{" and length == _WINDOW

    def advance(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.passed += to - self.at
        self.at = to

    def cut_short(self) -> Failure:
        return Failure(f"{self.name} is cut short or is not JSON: its array is never closed")

    def _skip_element(self) -> None:
        depth, quoted = 0, False
        while token := self._seek(_STRUCTURE):
            if token in '"\n':
                quoted = token == '"' and not quoted  # No JSON string runs past its line.
            elif not quoted:
                if depth == 0 and token in ",]":
                    return
                depth = max(0, depth + (token in "{[") - (token in "}]"))
            self.advance(self.at + len(token))
        raise self.cut_short()

    def _seek(self, pattern: re.Pattern[str]) -> str:
        """Move to the next match and return it, or move to the end and return nothing."""
        while not (found := pattern.search(self.text, self.at)):
            if self.ended:
                self.advance(len(self.text))
                return ""
            self.advance(max(self.at, len(self.text) - 1024))  # A match may straddle two reads.
            self._fill()
        self.advance(found.start())
        return found[0]

    def _fill(self) -> None:
        if self.ended or len(self.text) - self.at >= _WINDOW:
            return
        try:
            more = self.stream.read(_WINDOW)
        except UnicodeDecodeError:
            raise Failure(f"{self.name} is not UTF-8 text: save it as UTF-8") from None
        self.text, self.at, self.ended = self.text[self.at :] + more, 0, not more

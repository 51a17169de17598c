"""Lays out the lines that an edit made, so that ruff and black leave them as they are.

Both keep a bracket with a trailing comma at one item a line, so that form is used in any doubt.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from oomedic.knobs._edit.brackets import Brackets, Group

_STEP = "    "
_MOST_STEPS = 64
# The keywords and operators to break before, the loosest first.
_BREAKS = (("for", "if"), ("if", "else"), ("or",), ("and",), ("==",), ("<",))
_PLAIN_TAIL = re.compile(r"( as \w+| -> [\w.]+)?[:,]?")
# Statements whose middle part can be put in parentheses of its own.
_PARTS = re.compile(
    r"(?:(?:async )?with|if|elif) (?P<header>.*):$|from \S+ import (?P<names>[^(]*)$"
    r"|(?:[\w.]+ \+?=|return) (?P<value>.*)$"
)
_Splices = list[tuple[int, int, str]]


class _Line(NamedTuple):
    """A line without its indent and its end."""

    start: int
    end: int
    indent: str


def lay_out(old: str, new: str, width: int, newline: str) -> str:
    known = set(old.splitlines())
    for _ in range(_MOST_STEPS):
        splices = next(filter(None, _Page(new, known, width, newline).mendings()), None)
        if not splices:
            break
        for start, end, text in sorted(splices, key=lambda each: each[:2])[::-1]:
            new = new[:start] + text + new[end:]
    return new


class _Page:
    def __init__(self, text: str, known: set[str], width: int, newline: str) -> None:
        self._text, self._known, self._width, self._newline = text, known, width, newline
        self._brackets = Brackets(text)

    def mendings(self) -> Iterator[_Splices]:
        """Yields what each rule would change. After one, the text must be read again."""
        lines = list(self._new_lines())
        for group in self._brackets.groups:
            touched = any(group.open < line.end and line.start <= group.close for line in lines)
            if touched and "\n" in self._text[group.open : group.close]:
                yield self._tidied(group)
        for line in lines:
            yield self._unwrapped(line) if self._fits(line) else self._broken(line)

    def _new_lines(self) -> Iterator[_Line]:
        for found in re.finditer(r"(?m)^[^\r\n]+", self._text):
            at = found.start()
            if found[0] not in self._known and not self._is_in_string(at):
                is_off = self._text.rfind("# fmt: off", 0, at) > self._text.rfind(
                    "# fmt: on", 0, at
                )
                if not is_off and "# fmt: skip" not in found[0]:
                    yield self._line(at)

    def _is_in_string(self, at: int) -> bool:
        return any(at in each for each in self._brackets.long_strings)

    def _line(self, at: int) -> _Line:
        start = self._text.rfind("\n", 0, at) + 1
        whole = self._text[start:].partition("\n")[0].rstrip()
        indent = whole[: len(whole) - len(whole.lstrip())]
        return _Line(start + len(indent), start + len(whole), indent)

    def _code_end(self, line: _Line) -> int:
        comment = next((at for at in self._brackets.comments if line.start <= at < line.end), None)
        return line.start + len(self._text[line.start : comment or line.end].rstrip())

    def _fits(self, line: _Line) -> bool:
        code = re.sub(r" *# *(noqa|type:|pyright:).*", "", self._text[line.start : line.end])
        return len(line.indent + code) <= self._width

    def _ends_line(self, at: int) -> bool:
        return self._code_end(self._line(at)) == at + 1

    def _tidied(self, group: Group) -> _Splices:
        """A bracket of several lines has its items on one line between, or on one line each."""
        head, tail = self._line(group.open), self._line(group.close)
        if not self._ends_line(group.open) or tail.start != group.close:
            is_text = self._is_in_string(group.end - 1)
            return [] if is_text else self._opened(group, each=group.is_list_of_items)
        body = self._text[group.open + 1 : group.close].strip()
        if "\n" in body or group.has_trailing_comma:
            is_exploded = group.has_trailing_comma and all(map(self._ends_line, group.commas))
            needs_it = group.is_list_of_items and not is_exploded and "\n" in self._code(group)
            is_mixed = group.has_trailing_comma and group.is_list_of_items and not is_exploded
            return self._opened(group, each=True) if needs_it or is_mixed else []
        joined = head.end - head.start + len(body) + tail.end - tail.start
        commented = any(head.start <= at < tail.start for at in self._brackets.comments)
        if self._is_call(group) and not commented and len(head.indent) + joined <= self._width:
            return [(group.open + 1, group.close, body)]
        return []

    def _code(self, group: Group) -> str:
        """Returns a group's text from its first token to its last."""
        return re.sub(r"\A(\s|#.*)*", "", self._text[group.open + 1 : group.end])

    def _is_call(self, group: Group) -> bool:
        return bool(re.fullmatch(r"[\w)\]]\(", self._text[group.open - 1 : group.open + 1]))

    def _opened(self, group: Group, *, each: bool) -> _Splices:
        """Puts what is in a bracket on lines of its own, with `each` one item a line."""
        text, indent = self._text, self._line(group.open).indent
        splices: _Splices = []
        if not self._ends_line(group.open):
            starts = (
                group.open + m.end() for m in re.finditer(r"\n", text[group.open : group.end])
            )
            moved = (at for at in starts if not self._is_in_string(at) and text[at] not in "\r\n")
            splices += [(at, at, _STEP) for at in moved]
        for at in (group.open, *(group.commas if each else ())):
            if at + 1 < group.end and not self._ends_line(at):
                gap = len(text[at + 1 : group.end]) - len(text[at + 1 : group.end].lstrip(" "))
                splices.append((at + 1, at + 1 + gap, self._newline + indent + _STEP))
        if each and not group.has_trailing_comma:
            splices.append((group.end, group.end, ","))
        if self._line(group.close).start != group.close:
            splices.append((group.end, group.close, self._newline + indent))
        return splices

    def _unwrapped(self, line: _Line) -> _Splices:
        """A whole value needs no parentheses while it fits."""
        found = _PARTS.match(self._text, line.start, self._code_end(line))
        for group in self._brackets.top.children if found else ():
            is_whole = found and found.span("value") == (group.open, group.close + 1)
            is_plain = not group.commas and all(word != "for" for _, word in group.keywords)
            if (
                is_whole
                and is_plain
                and self._text[group.open] == "("
                and group.end > group.open + 1
            ):
                return [(group.open, group.open + 1, ""), (group.close, group.close + 1, "")]
        return []

    def _broken(self, line: _Line) -> _Splices:
        end = self._code_end(line)
        outer = self._brackets.around(line.start, end)
        has_commas = any(line.start <= at < end - 1 for at in outer.commas)
        keywords = [(at, word) for at, word in outer.keywords if line.start < at < end]
        if outer is self._brackets.top:
            found = _PARTS.match(self._text, line.start, end)
            if found and (has_commas or keywords or found["names"]):
                return self._parenthesized(line, found, each=has_commas or bool(found["names"]))
        elif has_commas and outer.is_list_of_items:
            return self._opened(outer, each=True)
        elif words := next((w for w in _BREAKS if any(w[0] == k for _, k in keywords)), None):
            return [(at - 1, at, self._newline + line.indent) for at, k in keywords if k in words]
        inner = [g for g in outer.children if line.start <= g.open < g.end - 1 and g.close < end]
        if not inner:
            return []
        group = max(inner, key=lambda each: each.close - each.open)
        return self._opened(group, each=self._takes_a_line_each(group, line, end))

    def _takes_a_line_each(self, group: Group, line: _Line, end: int) -> bool:
        if {"for", "lambda"} & {word for _, word in group.keywords}:
            return False
        if not self._is_call(group):
            return bool(group.commas)
        is_last = _PLAIN_TAIL.fullmatch(self._text, group.close + 1, end)
        is_definition = re.match(r"(async )?def ", self._text[line.start : end])
        return not is_last or bool(is_definition and not group.commas)

    def _parenthesized(self, line: _Line, found: re.Match[str], *, each: bool) -> _Splices:
        start, end = found.span(found.lastgroup or 0)
        before = f"({self._newline}{line.indent}{_STEP}"
        return [(start, start, before), (end, end, f"{',' * each}{self._newline}{line.indent})")]

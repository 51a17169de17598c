"""Lets Python 3.11 parse the f-strings of 3.12, with every position where it was."""

import ast
import re

import libcst as cst
from libcst.metadata import MetadataWrapper, PositionProvider

_OTHER_QUOTES = str.maketrans("'\"", "\"'")


def in_older_syntax(text: str) -> str:
    """Returns the text with each field that 3.11 refuses in other quotes, or else made unknown."""
    try:
        positions = MetadataWrapper(cst.parse_module(text)).resolve(PositionProvider)
    except cst.ParserSyntaxError:
        return text
    lines = re.split(r"(?<=\n)", text)
    strings = [node for node in positions if isinstance(node, cst.FormattedString)]
    # Inner strings come first, so that an outer one is judged with them mended.
    for string in sorted(strings, key=lambda node: -positions[node].start.column):
        for part in string.parts:
            start, end = positions[part].start, positions[part].end
            if isinstance(part, cst.FormattedStringExpression) and start.line == end.line:
                line = lines[start.line - 1]
                field = _accepted(line[start.column : end.column], string.end)
                lines[start.line - 1] = line[: start.column] + field + line[end.column :]
    return "".join(lines)


def _accepted(field: str, quote: str) -> str:
    for spelling in (field, field.translate(_OTHER_QUOTES)):
        try:
            ast.parse(f"f{quote}{spelling}{quote}")
        except SyntaxError:
            continue
        return spelling
    # Columns count both characters and bytes, so each letter has the size of what it replaces.
    letters = ("_é文𠀀"[len(each.encode()) - 1] for each in field[1:-1])
    return f"{{{''.join(letters)}}}"

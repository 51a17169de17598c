"""Changes one expression with LibCST.

Only that expression is parsed, which keeps an edit to a file of many thousand lines quick.
"""

import ast
import re
from collections.abc import Callable
from typing import Any

import libcst as cst

from oomedic.knobs._read.setting import RefusedError
from oomedic.knobs._source import Site

# LibCST takes no surrogates, which stand for undecodable bytes, so they go as private characters.
_HIDE = {code: code + 0x102000 for code in range(0xDC80, 0xDD00)}
_SHOW = {hidden: code for code, hidden in _HIDE.items()}


def _rewrite(site: Site, change: Callable[[Any], cst.BaseExpression]) -> str:
    code = f"[{site.code.translate(_HIDE)}]"
    try:
        module = cst.parse_module(code)
        old = cst.ensure_type(module.body[0], cst.SimpleStatementLine).body[0]
        node = cst.ensure_type(cst.ensure_type(old, cst.Expr).value, cst.List).elements[0].value
        faithful = module.code_for_node(node) == code[1:-1]
        changed = module.code_for_node(change(node))
    except (cst.ParserSyntaxError, cst.CSTValidationError, RecursionError):
        faithful = False
    if not faithful:
        raise RefusedError(site, "the expression cannot be rewritten without changing its layout")
    return changed.translate(_SHOW)


def _expression(code: str) -> cst.BaseExpression:
    return cst.parse_expression(code.translate(_HIDE))


def replaced(site: Site, code: str) -> str:
    return _rewrite(site, lambda _: _expression(code))


def shortened(site: Site, keep: int, last: str | None) -> str:
    """A list with only its first `keep` elements, and then `last`."""

    def change(node: cst.List | cst.Tuple) -> cst.BaseExpression:
        elements = list(node.elements[:keep])
        if last is not None:
            elements.append(node.elements[keep].with_changes(value=_expression(last)))
        elements[-1] = elements[-1].with_changes(comma=node.elements[-1].comma)
        return node.with_changes(elements=elements)

    return _rewrite(site, change)


def appended(site: Site, code: str, *, may_break: bool) -> str:
    """A call or a display with more items at its end, laid out as those before them are."""
    brackets = {ast.Call: "f({})", ast.Dict: "{{{}}}"}.get(type(site.node), "[{}]")
    parsed: Any = _expression(brackets.format(code))
    field = "args" if isinstance(site.node, ast.Call) else "elements"
    added = list(getattr(parsed, field))
    indent, one_a_line = _layout(site, code, may_break)

    def change(node: Any) -> cst.BaseExpression:
        items = list(getattr(node, field))
        if not items:
            return _with(node, field, added, None)
        trailing = isinstance(items[-1].comma, cst.Comma) and (
            len(items) > 1 or indent is not None or field == "args"
        )
        closing = _closing(node, items[-1])
        between: cst.BaseParenthesizableWhitespace = cst.SimpleWhitespace(" ")
        if indent is not None:
            between = _line_break(site, indent)
            if isinstance(closing, cst.ParenthesizedWhitespace):
                # A comment stays on the line of the item that it is about.
                between = closing.with_changes(indent=False, last_line=cst.SimpleWhitespace(indent))
                closing = _line_break(site, closing.last_line.value)
        items[-1] = _ended(items[-1], cst.Comma(whitespace_after=between))
        if one_a_line and indent is not None:
            comma = cst.Comma(whitespace_after=_line_break(site, indent))
            added[:-1] = [_ended(each, comma) for each in added[:-1]]
        added[-1] = _ended(added[-1], cst.Comma() if trailing else cst.MaybeSentinel.DEFAULT)
        return _with(node, field, [*items, *added], closing)

    return _rewrite(site, change)


def _line_break(site: Site, indent: str) -> cst.ParenthesizedWhitespace:
    end = cst.TrailingWhitespace(newline=cst.Newline(site.source.newline))
    return cst.ParenthesizedWhitespace(first_line=end, last_line=cst.SimpleWhitespace(indent))


def _closing(node: Any, last: Any) -> cst.BaseParenthesizableWhitespace:
    """The white space before the closing bracket, wherever LibCST keeps it."""
    brackets = [getattr(node, "rbracket", None), getattr(node, "rbrace", None), *node.rpar[:1]]
    spaces = [
        getattr(last.comma, "whitespace_after", None),
        getattr(last, "whitespace_after_arg", None),
        *(bracket.whitespace_before for bracket in brackets if bracket),
    ]
    return next((each for each in spaces if each and not each.empty), cst.SimpleWhitespace(""))


def _ended(item: Any, comma: cst.Comma | cst.MaybeSentinel) -> Any:
    spacing = (
        {"whitespace_after_arg": cst.SimpleWhitespace("")} if isinstance(item, cst.Arg) else {}
    )
    return item.with_changes(comma=comma, **spacing)


def _with(node: Any, field: str, items: list[Any], closing: Any) -> cst.BaseExpression:
    changes: dict[str, object] = {field: items}
    if closing is not None and isinstance(node, cst.Call):
        items[-1] = items[-1].with_changes(whitespace_after_arg=closing)
    elif closing is not None and isinstance(node, cst.Tuple):
        changes["rpar"] = [each.with_changes(whitespace_before=closing) for each in node.rpar]
    elif closing is not None:
        name = "rbracket" if isinstance(node, cst.List) else "rbrace"
        changes[name] = getattr(node, name).with_changes(whitespace_before=closing)
    changed: cst.BaseExpression = node.with_changes(**changes)
    return changed


def _layout(site: Site, code: str, may_break: bool) -> tuple[str | None, bool]:
    """The indent for a new line, None to stay on the last; and whether each item has a line."""
    source, node = site.source, site.node
    if isinstance(node, ast.Dict):
        items: list[Any] = [key or value for key, value in zip(node.keys, node.values, strict=True)]
    else:
        items = [
            *getattr(node, "args", ()),
            *getattr(node, "keywords", ()),
            *getattr(node, "elts", ()),
        ]
    items.sort(key=lambda each: (each.lineno, each.col_offset))
    if not items:
        return None, False
    leads = [source.text[source.line_start(each.lineno) : source.span(each)[0]] for each in items]
    starting = [lead.rstrip("*(") for lead in leads if not lead.strip(" \t*(")]
    one_a_line = (
        len(starting) >= len(items) - 1 and bool(starting) and leads[-1].strip(" \t*(") == ""
    )
    last_line = source.line_text(vars(node)["end_lineno"] if not starting else items[-1].end_lineno)
    fits = not may_break or len(last_line.rstrip()) + len(code) + 2 <= _width(source.text)
    if starting and (one_a_line or not fits):
        return starting[-1], one_a_line
    if fits or not site.code.endswith((")", "]", "}")):
        return None, False
    aligned = re.sub(r"[^\t]", " ", leads[0].rstrip("*"))
    if len(aligned) + len(code) + 2 > _width(source.text):
        aligned = source.indent(site.line) + "    "
    return aligned, False


def _width(text: str) -> int:
    """The line length that the file keeps to, going by all but its longest lines."""
    lengths = sorted(map(len, text.splitlines()))
    longest = lengths[len(lengths) * 98 // 100 - 1] if len(lengths) > 50 else max(lengths[-1], 100)
    return next((limit for limit in (80, 88, 100) if longest <= limit), 120)

"""Skips that are keywords: `skip=True` in a table of cases, and SGLang's `disabled=`."""

import ast
import re
from collections.abc import Callable, Iterator

from oomedic.knobs._source import Site, Source, dotted
from oomedic.knobs._trace.cases import Case
from oomedic.knobs._trace.fixtures import Item
from oomedic.knobs._trace.values import Value, known
from oomedic.knobs.skips._skip import Skip

_REGISTERS = re.compile(r"register_\w+_ci")
_FLAG = re.compile(r"\bskip ?= ?True\b")
_COMMENT = re.compile(r"[\s,)\]}]*#(.*)")


def registrations_in(source: Source, file: str) -> Iterator[Skip]:
    """The rest of the call is the condition: it names the backend, and often the GPU."""
    for statement in source.module.body:
        call = statement.value if isinstance(statement, ast.Expr) else None
        if not (isinstance(call, ast.Call) and _REGISTERS.fullmatch(dotted(call))):
            continue
        for keyword in call.keywords:
            match keyword:
                case ast.keyword(arg="disabled", value=ast.Constant(value=str(reason))):
                    others = [each for each in call.keywords if each is not keyword]
                    where = ast.unparse(ast.Call(call.func, call.args, others))
                    reason = reason.encode(errors="replace").decode()
                    yield Skip(
                        Site(source, keyword), "registration", "disabled", reason, file, where
                    )


def flags_in(source: Source, file: str) -> Iterator[Skip]:
    """The reason is the comment beside the keyword, or else the one above it."""
    for node in ast.walk(source.module) if _FLAG.search(source.text) else ():
        if isinstance(node, ast.keyword) and _FLAG.fullmatch(source.code(node)):
            beside = source.text[source.span(node)[1] : source.line_start(node.lineno + 1)]
            above = source.line_text(node.lineno - 1).strip()
            comment = _COMMENT.match(beside) or re.match("#(.*)", above)
            reason = comment[1].strip().encode(errors="replace").decode() if comment else ""
            yield Skip(Site(source, node), "flag", "skip", reason, file)


def flagged_by(flag: Skip, item: Item) -> Callable[[Case], bool]:
    """Returns a test of whether a case reaches the flag's entry: itself, by key, or in a loop."""
    module, function = flag.site.source.module, item.function.node
    holder = next(each for each in module.body if flag.site.node in ast.walk(each))
    entry = next(n for n in ast.walk(holder) if flag.site.node in getattr(n, "keywords", ()))
    table = _names(*getattr(holder, "targets", ()), getattr(holder, "target", None))
    keys = [
        key.value
        for node in ast.walk(holder)
        if isinstance(node, ast.Dict) and table & _names(function)
        for key, value in zip(node.keys, node.values, strict=True)
        if value is entry and isinstance(key, ast.Constant)
    ]

    def always_reaches(node: ast.AST) -> bool:
        if isinstance(node, ast.Subscript):
            return bool(table & _names(node.value)) and getattr(node.slice, "value", None) in keys
        return isinstance(node, ast.For) and bool(table & _names(node.iter))

    def is_entry(value: Value) -> bool:
        return any(site.node is entry for site in value.trail) or known(value) in keys

    always = any(map(always_reaches, ast.walk(function)))
    return lambda case: always or any(is_entry(value) for row in case for value in row.values)


def _names(*nodes: ast.AST | None) -> set[str]:
    return {n.id for node in nodes if node for n in ast.walk(node) if isinstance(n, ast.Name)}

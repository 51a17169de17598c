"""Cuts a skip out of its file, or puts other code in its place."""

import ast
import re
from collections.abc import Sequence

from oomedic.knobs._edit.style import write_formatted
from oomedic.knobs._source import Source, parse
from oomedic.knobs.skips._skip import Skip
from oomedic.tree import Tree

_REST_OF_LINE = re.compile(r"[ \t]*,?[ \t]*(?:#[^\r\n]*)?(?:\r\n|\r|\n|\Z)")
_BLANK_LINES = re.compile(r"(?:[ \t]*(?:\r\n|\r|\n))*")
_TO_NEXT_ITEM = re.compile(r"\s*,\s*")
_BRACKET_BEFORE = re.compile(r"\(\s*\Z")
_COMMA_BEFORE = re.compile(r"\s*,\s*\Z")
_LINT_FILES = (".pre-commit-config.yaml", "pyproject.toml", "setup.cfg", "ruff.toml", ".flake8")
_LINTER = re.compile(rb"ruff|flake|lint")

_Span = tuple[int, int]


def replace_skip(tree: Tree, skip: Skip, code: str) -> None:
    source = skip.site.source
    tree.write(source.path, _spliced(source, source.span(skip.site.node), code))


def remove_skip(tree: Tree, skip: Skip) -> None:
    """No other byte changes, but for what the repository's linter or formatter would now mend."""
    source = skip.site.source
    content = _without(source, skip.site.node)
    if any(tree.exists(path) and _LINTER.search(tree.read(path)) for path in _LINT_FILES):
        content = _without_unused_imports(source, content)
    write_formatted(tree, source.path, content)


def _without_unused_imports(source: Source, content: bytes) -> bytes:
    """`source` is the file as it was, whose own unused imports are none of our business."""
    for name in sorted(_used(source) - _used(parse(source.path, content))):
        source = parse(source.path, content)
        imports = (n for n in source.module.body if isinstance(n, ast.Import | ast.ImportFrom))
        aliases = [a for node in imports for a in node.names if (a.asname or a.name) == name]
        if aliases and "noqa" not in source.line_text(aliases[0].lineno):
            content = _without(source, aliases[0])
    return content


def _used(source: Source) -> set[str]:
    """A fixture is used by being a parameter, and a name may stand in a quoted annotation."""
    fields = {ast.Name: "id", ast.arg: "arg", ast.Constant: "value"}
    nodes = (node for node in ast.walk(source.module) if type(node) in fields)
    return {str(getattr(node, fields[type(node)])).partition(".")[0] for node in nodes}


def _spliced(source: Source, span: _Span, code: str = "") -> bytes:
    return source.encode(source.text[: span[0]] + code + source.text[span[1] :])


def _without(source: Source, node: ast.AST) -> bytes:
    parents = {
        child: parent
        for parent in ast.walk(source.module)
        for child in ast.iter_child_nodes(parent)
    }
    while _is_all_of(node, parents[node], parents.get(parents[node])):
        node = parents[node]
    parent = parents[node]
    if isinstance(node, ast.stmt):
        block = next(b for b in vars(parent).values() if isinstance(b, list) and node in b)
        if len(block) == 1 and not source.code(node).startswith("elif"):
            return _spliced(source, source.span(node), "pass")
        return _spliced(source, _statement(source, node, first=node is block[0] and len(block) > 1))
    if node in getattr(parent, "decorator_list", ()):
        return _spliced(source, _decorator(source, node))
    items = [
        each
        for name in ("elts", "names", "args", "keywords")
        for each in vars(parent).get(name, ())
    ]
    return _spliced(source, _item(source, node, sorted(items, key=source.span)))


def _is_all_of(node: ast.AST, parent: ast.AST, above: ast.AST | None) -> bool:
    """Whether the parent has no purpose without the node."""
    match parent:
        case ast.List(elts=[_]) | ast.Tuple(elts=[_]):
            return isinstance(above, ast.keyword)
        case ast.keyword() | ast.Assign():
            return True
        case ast.Import(names=[_]) | ast.ImportFrom(names=[_]):
            return True
        case ast.If(body=[only], orelse=[]):
            binds = any(isinstance(each, ast.NamedExpr) for each in ast.walk(parent.test))
            return only is node and not binds
    return False


def _decorator(source: Source, node: ast.AST) -> _Span:
    start, end = source.span(node)
    at = source.text.rindex("@", 0, start)
    for _ in range(source.text.count("(", at, start)):
        end = source.text.index(")", end) + 1
    return source.line_start(source.line_of(at)), source.line_start(source.line_of(end) + 1)


def _statement(source: Source, node: ast.stmt, *, first: bool) -> _Span:
    """With the blank lines that set it apart, which a formatter would not leave."""
    text = source.text
    start, end = source.span(node)
    if semicolon := re.compile(r"[ \t]*;[ \t]*(?=\w)").match(text, end):
        return start, semicolon.end()
    if not (lines := _own_lines(source, start, end)):
        return text.rindex(";", 0, start), end
    above = node.lineno
    while above > 1 and not source.line_text(above - 1).strip():
        above -= 1
    blank = _BLANK_LINES.match(text, lines[1])
    below = blank.end() if blank else lines[1]
    if first or below - lines[1] < lines[0] - source.line_start(above):
        return lines[0], below
    return source.line_start(above), lines[1]


def _item(source: Source, node: ast.AST, siblings: Sequence[ast.AST]) -> _Span:
    """An argument or an element, with the one comma that goes with it."""
    text, index = source.text, siblings.index(node)
    start, end = source.span(node)
    previous_end = source.span(siblings[index - 1])[1] if index else start
    while opening := _BRACKET_BEFORE.search(text, previous_end, start):
        start, end = opening.start(), text.index(")", end) + 1
    if lines := _own_lines(source, start, end):
        return lines
    comma = _COMMA_BEFORE.search(text, previous_end, start)
    if comma and "#" not in text[previous_end:start]:
        return comma.start(), end
    following = _TO_NEXT_ITEM.match(text, end)
    return start, following.end() if following else end


def _own_lines(source: Source, start: int, end: int) -> _Span | None:
    line_start = source.line_start(source.line_of(start))
    rest = _REST_OF_LINE.match(source.text, end)
    return (line_start, rest.end()) if rest and not source.text[line_start:start].strip() else None

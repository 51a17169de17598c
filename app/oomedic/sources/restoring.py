"""Gives a test back its function and the values that it reads, and keeps the rest of a change."""

import ast
import copy
from collections.abc import Collection, Iterator, Sequence

from oomedic.sources.definitions import Function, called_name, parse
from oomedic.sources.teardown import does_the_same, is_fixture, only_tears_down


def names_in(content: bytes | None) -> set[str]:
    """Returns every name that a file reads, imports or asks for as a fixture."""
    module = parse(content)
    fields = ("id", "attr", "arg", "name")
    nodes = ast.walk(module) if module else ()
    return {
        name for node in nodes for f in fields if isinstance(name := getattr(node, f, None), str)
    }


def restore_test_code(old: bytes, new: bytes, function: str, names: Collection[str]) -> bytes:
    """Returns `new` with all but its teardown and its other tests as they are in `old`.

    `function` is the test's, and `names` are those that its file reads.
    """
    before, after = parse(old), parse(new)
    if before is None or after is None:
        return old
    body = _merge(before.body, after.body, function, names, in_class=False)
    for content, module in ((new, after), (old, before)):
        if list(map(ast.dump, body)) == list(map(ast.dump, _split_imports(module.body))):
            return content
    return f"{ast.unparse(ast.Module(body, []))}\n".encode()


def restore_values(old: bytes, new: bytes, names: Collection[str]) -> bytes:
    """Returns product code with the constants and defaults that a test names as they were."""
    before, after = parse(old), parse(new)
    if before is None or after is None:
        return new
    was, lines = dict(_values(before.body, names, "")), new.splitlines(keepends=True)
    for key, value in reversed(list(_values(after.body, names, ""))):
        if key in was and _has_size(was[key]) and ast.dump(was[key]) != ast.dump(value):
            first, last = value.lineno - 1, (value.end_lineno or value.lineno) - 1
            text = ast.unparse(was[key]).encode()
            lines[first : last + 1] = [
                lines[first][: value.col_offset] + text + lines[last][value.end_col_offset :]
            ]
    return b"".join(lines)


def loses_a_size(old: bytes | None, new: bytes | None) -> bool:
    """Returns whether a number or a string is gone from a file, or the file is not Python."""
    before, after = parse(old or b""), parse(new or b"")
    return before is None or after is None or bool(_sizes(before) - _sizes(after))


def _merge(
    old: Sequence[ast.stmt],
    new: Sequence[ast.stmt],
    function: str,
    names: Collection[str],
    *,
    in_class: bool,
) -> list[ast.stmt]:
    was, now = _keyed(old), _keyed(new)
    merged = {
        key: _choose(was[key], node, function, names) if key in was else node
        for key, node in now.items()
        if key in was or _may_be_added(node, names, in_class)
    }
    keys, place = list(merged), 0
    for key, node in was.items():
        if key in merged:
            place = keys.index(key) + 1
        elif not _is_other_test(node, function) and not _is_text(node):
            merged[key] = node
            keys.insert(place, key)
            place += 1
    return [merged[key] for key in keys]


def _choose(old: ast.stmt, new: ast.stmt, function: str, names: Collection[str]) -> ast.stmt:
    if isinstance(old, ast.ClassDef) and isinstance(new, ast.ClassDef):
        merged = copy.copy(old)
        merged.body = _merge(old.body, new.body, function, names, in_class=True) or [ast.Pass()]
        return merged
    if not (isinstance(old, Function) and isinstance(new, Function)):
        return old
    if _is_other_test(old, function):
        # An earlier test may be rewritten to let its memory go, but not be made smaller.
        gone, came = _sizes(old) - _sizes(new), _sizes(new) - _sizes(old)
        return old if gone and came else new
    return new if _is_teardown(new) or does_the_same(old, new) else old


def _may_be_added(node: ast.stmt, names: Collection[str], in_class: bool) -> bool:
    if isinstance(node, Function):
        runs_unasked = node.name.lower().startswith(("pytest_", "setup")) or (
            is_fixture(node) and "autouse" in ast.dump(ast.List(node.decorator_list))
        )
        shadows = node.name in names and (is_fixture(node) or not only_tears_down(node))
        return _is_teardown(node) or not (shadows or (runs_unasked and not only_tears_down(node)))
    name = _bound_name(node)
    if isinstance(node, ast.Import | ast.ImportFrom) or _is_text(node):
        return True
    return name is not None and not in_class and name not in (*names, "pytestmark")


def _keyed(body: Sequence[ast.stmt]) -> dict[tuple[str, int], ast.stmt]:
    """Pairs statements by the name that they bind, or else by their text."""
    keyed: dict[tuple[str, int], ast.stmt] = {}
    for node in _split_imports(body):
        name, repeat = _bound_name(node) or ast.dump(node), 0
        while (name, repeat) in keyed:
            repeat += 1
        keyed[name, repeat] = node
    return keyed


def _split_imports(body: Sequence[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        if isinstance(node, ast.Import):
            yield from (ast.Import([name]) for name in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (ast.ImportFrom(node.module, [name], node.level) for name in node.names)
        else:
            yield node


def _bound_name(node: ast.stmt) -> str | None:
    if isinstance(node, Function | ast.ClassDef):
        return node.name
    if isinstance(node, ast.Import | ast.ImportFrom):
        return node.names[0].asname or node.names[0].name
    target = node.targets[0] if isinstance(node, ast.Assign) else getattr(node, "target", None)
    assigns = isinstance(node, ast.Assign | ast.AnnAssign)
    return target.id if assigns and isinstance(target, ast.Name) else None


def _is_other_test(node: ast.stmt, function: str) -> bool:
    return isinstance(node, Function) and node.name.startswith("test") and node.name != function


def _is_teardown(function: Function) -> bool:
    return "teardown" in function.name.lower() and not is_fixture(function)


def _is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _sizes(node: ast.AST) -> set[object]:
    constants = (each.value for each in ast.walk(node) if isinstance(each, ast.Constant))
    return {value for value in constants if value not in (None, 0, 1)}


def _has_size(value: ast.expr) -> bool:
    calls = (each for each in ast.walk(value) if isinstance(each, ast.Call))
    return bool(_sizes(value)) and all("cache" not in called_name(call) for call in calls)


def _values(
    body: Sequence[ast.stmt], names: Collection[str], owner: str
) -> Iterator[tuple[str, ast.expr]]:
    """Yields, in the order of the source, each constant and default that one of `names` reaches."""
    for node in body:
        name = _bound_name(node) or ""
        named = name in names or (owner and (name == "__init__" or not isinstance(node, Function)))
        if isinstance(node, ast.ClassDef) and name in names:
            yield from _values(node.body, names, name)
        elif isinstance(node, Function) and named:
            plain = [*node.args.posonlyargs, *node.args.args]
            given = [*plain[len(plain) - len(node.args.defaults) :], *node.args.kwonlyargs]
            defaults = zip(given, [*node.args.defaults, *node.args.kw_defaults], strict=True)
            yield from ((f"{owner}.{name}({arg.arg})", value) for arg, value in defaults if value)
        elif isinstance(node, ast.Assign | ast.AnnAssign) and named and node.value:
            yield f"{owner}.{name}", node.value

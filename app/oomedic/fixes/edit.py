"""The small fixes that a defect's stacks point to: `no_grad`, `detach`, `clone`, a bound."""

import ast
from collections.abc import Iterator

from oomedic.fixes.defect import Defect
from oomedic.fixes.proposal import File
from oomedic.records.remedy import Diff
from oomedic.remedies.target import Target
from oomedic.sources.definitions import Function, called_name

_KEPT_ENTRIES = 4
_KEEPS = ("append", "add", "insert", "appendleft")
# What these return keeps neither a graph nor a larger tensor alive.
_PLAIN = ("item", "tolist", "numpy", "float", "int", "len", "str", "bool")


def propose_edits(defect: Defect, target: Target) -> list[Diff]:
    """Returns those that mend the kind of holder that was found, or else all that apply."""
    kind = defect.holder.kind if defect.holder else None
    places = list(_functions(defect, target))
    bounds = [diff for place in places for diff in _bound_cache(*place, defect)]
    torchy = kind is not None or any(b"torch" in file.source.content for file, _ in places)
    torchy = torchy or any(f.path.startswith("torch/") for stack in defect.stacks for f in stack)
    if kind in ("cache", "cycle", "fixture") or defect.kind == "residue" or not torchy:
        return bounds
    graphs = [diff for place in places for diff in _keep_less(*place, "detach")]
    views = [diff for place in places for diff in _keep_less(*place, "clone", sure=kind == "view")]
    trains = any(b"backward" in file.source.text(node).encode() for file, node in places)
    no_grad = [] if trains else [diff for place in reversed(places) for diff in _no_grad(*place)]
    if kind == "view":
        return views
    if kind == "graph" or defect.kind == "regression":
        return [*graphs, *no_grad] if defect.kind == "leak" else no_grad
    return [*bounds, *views, *graphs, *no_grad]


def _functions(defect: Defect, target: Target) -> Iterator[tuple[File, Function]]:
    """Yields the holder's function, and then those of the stacks but the test's own."""
    lines = [(frame.path, frame.line) for frame in defect.frames]
    if defect.holder and defect.holder.place:
        path, _, number = defect.holder.place.rpartition(":")
        lines.insert(0, (path, int(number)))
    files = {path: File.of(target.tree, path) for path in dict(lines)}
    seen: list[Function] = []
    for path, line in lines:
        file = files[path]
        around = [
            node
            for node in (ast.walk(file.source.module) if file else ())
            if isinstance(node, Function)
            and min(each.lineno for each in (node, *node.decorator_list)) <= line
            and line <= (node.end_lineno or 0)
        ]
        if file and around and around[-1] not in seen and around[-1].name != target.test.function:
            seen.append(around[-1])
            yield file, around[-1]


def _bound_cache(file: File, function: Function, defect: Defect) -> Iterator[Diff]:
    source = file.source
    slower = "What drops out of the cache is computed again, which may be slower."
    bound = f"keep {_KEPT_ENTRIES} entries in the cache of {function.name}"
    for mark in function.decorator_list:
        if called_name(mark) not in ("cache", "lru_cache"):
            continue
        # A method's cache keeps every instance alive, and one is enough to fail the next test.
        if defect.kind == "residue":
            summary = f"stop caching {function.name}"
            yield file.propose("edit", [source.without_lines(mark)], summary, slower)
            continue
        named = source.text(mark.func if isinstance(mark, ast.Call) else mark)
        lru = named if named.endswith("lru_cache") else "functools.lru_cache"
        imports = source.add_imports("functools") if lru != named else []
        edits = [*imports, source.replace(mark, f"{lru}(maxsize={_KEPT_ENTRIES})")]
        yield file.propose("edit", edits, bound, slower)
    for node in ast.walk(function):
        if isinstance(node, ast.If) and (cache := _filled_cache(node)):
            name = source.text(cache)
            evict = f"if len({name}) >= {_KEPT_ENTRIES}:", f"    del {name}[next(iter({name}))]"
            yield file.propose("edit", [source.before(node.body[0], *evict)], bound, slower)


def _filled_cache(node: ast.If) -> ast.expr | None:
    """Returns the `cache` of `if key not in cache: cache[key] = ...`."""
    test = node.test
    if not (isinstance(test, ast.Compare) and isinstance(test.ops[0], ast.NotIn)):
        return None
    stored = {
        ast.unparse(each.value)
        for each in ast.walk(node)
        if isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Store)
    }
    return test.comparators[0] if ast.unparse(test.comparators[0]) in stored else None


def _keep_less(file: File, function: Function, method: str, *, sure: bool = True) -> Iterator[Diff]:
    """Calls a method on each tensor that the function adds to a list or a sum."""
    kept: list[ast.expr] = []
    for node in ast.walk(function):
        if isinstance(node, ast.Call) and called_name(node) in _KEEPS and node.args:
            kept += _leaves(node.args[-1])
        elif isinstance(node, ast.AugAssign) and isinstance(node.op, ast.Add):
            listed = isinstance(node.value, ast.List)
            kept += _leaves(node.value) if listed or method == "detach" else []
    edits = []
    for value in kept:
        if called_name(value) != method and (sure or isinstance(value, ast.Subscript)):
            text = file.source.text(value)
            simple = isinstance(value, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
            edits.append(
                file.source.replace(value, f"{text if simple else f'({text})'}.{method}()")
            )
    may_undo = {
        "detach": "No gradient flows back through what is kept.",
        "clone": "What is kept is a copy, so it no longer follows the tensor that it came from.",
    }
    if edits:
        yield file.propose("edit", edits, f"{method} what {function.name} keeps", may_undo[method])


def _leaves(node: ast.expr) -> list[ast.expr]:
    """Returns the parts of a value that may be tensors."""
    if isinstance(node, ast.Dict | ast.Tuple | ast.List):
        parts = node.values if isinstance(node, ast.Dict) else node.elts
        return [leaf for part in parts for leaf in _leaves(part)]
    if isinstance(node, ast.BinOp):
        return [node] if _leaves(node.left) else []
    plain = isinstance(node, ast.Call) and called_name(node) in _PLAIN
    tensor = isinstance(node, ast.Name | ast.Attribute | ast.Subscript | ast.Call)
    return [node] if tensor and not plain else []


def _no_grad(file: File, function: Function) -> Iterator[Diff]:
    marks = set(map(called_name, function.decorator_list))
    if function.name != "forward" and not marks & {"no_grad", "inference_mode", "fixture"}:
        edits = [
            *file.source.add_imports("torch"),
            file.source.decorate(function, "@torch.no_grad()"),
        ]
        may_undo = f"No caller can take gradients through {function.name} any more."
        yield file.propose("edit", edits, f"run {function.name} without gradients", may_undo)

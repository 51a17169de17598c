"""Skips that are statements: `pytest.skip()`, `self.skipTest()` and `raise SkipTest()`."""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from oomedic.knobs._source import FunctionNode, Site, dotted, last_name
from oomedic.knobs._trace.expressions import evaluate
from oomedic.knobs._trace.fixtures import Item
from oomedic.knobs._trace.frames import Frame
from oomedic.knobs._trace.values import Class
from oomedic.knobs.skips._markers import reason_of
from oomedic.knobs.skips._skip import Skip

_SKIPS = re.compile(r"pytest\.(?:skip|xfail)|self\.skipTest|(?:unittest\.)?SkipTest")
_SET_UP = ("setUpClass", "setUp", "setup_class", "setup_method")

Guarded = tuple[Skip, tuple[ast.expr, ...]]


@dataclass(frozen=True)
class _Block:
    frame: Frame
    owner: str
    extent: str
    # What holds within it, and the errors that it handles.
    conditions: tuple[ast.expr, ...] = ()
    handles: str = ""


def calls_of(item: Item) -> Iterator[Guarded]:
    """Those of the function, of its class's set-up and of its file, each with its conditions."""
    test, function = item.test, item.function
    if isinstance(function.node, FunctionNode):
        # A test that ends in a bare skip has yet to be written.
        *body, last = function.node.body
        body += [] if isinstance(last, ast.Expr | ast.Raise) else [last]
        yield from _within(body, _Block(function.frame, test.base, ""))
    owner = "::".join((test.path, *test.classes))
    for each in (each for each in item.classes if isinstance(each, Class)):
        for node in each.node.body:
            if isinstance(node, FunctionNode) and node.name in _SET_UP:
                yield from _within(node.body, _Block(each.frame, owner, "the whole class"))
    yield from _within(
        item.site.source.module.body, _Block(item.module, test.path, "the whole file")
    )


def _within(body: list[ast.stmt], block: _Block) -> Iterator[Guarded]:
    def given(condition: ast.expr) -> _Block:
        return replace(block, conditions=(*block.conditions, condition))

    for node in body:
        match node:
            case ast.Expr(value=ast.Call() as call) | ast.Raise(exc=ast.Call() as call):
                if _SKIPS.fullmatch(dotted(call)):
                    yield _skip(node, call, block), block.conditions
            case ast.If():
                yield from _within(node.body, given(node.test))
                negated = ast.copy_location(ast.UnaryOp(ast.Not(), node.test), node.test)
                yield from _within(node.orelse, given(negated))
            case ast.With() | ast.AsyncWith() | ast.For():
                yield from _within(node.body, block)
            case ast.Try():
                yield from _within([*node.body, *node.orelse], block)
                for handler in node.handlers:
                    errors = ast.unparse(handler.type) if handler.type else "BaseException"
                    yield from _within(handler.body, replace(block, handles=errors))


def _skip(node: ast.stmt, call: ast.Call, block: _Block) -> Skip:
    words = [*call.args, *(each.value for each in call.keywords if each.arg in ("reason", "msg"))]
    return Skip(
        Site(block.frame.source, node),
        "handler" if block.handles else "call",
        last_name(dotted(call)),
        reason_of(evaluate(words[0], block.frame) if words else None),
        block.owner,
        condition=" and ".join(map(ast.unparse, block.conditions)),
        raises=block.handles,
        extent=block.extent,
    )

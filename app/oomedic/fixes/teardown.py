"""The fixes that make an earlier test let go of its memory."""

import ast
import posixpath
from collections.abc import Iterator
from pathlib import PurePosixPath

from oomedic.fixes.defect import Defect
from oomedic.fixes.proposal import File
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Diff
from oomedic.remedies.target import Target
from oomedic.sources.definitions import Function, called_name, find_function, functions
from oomedic.sources.editing import Edit
from oomedic.sources.teardown import is_fixture

_STOPS = ("terminate", "kill", "send_signal", "killpg")
_WAITS = ("wait", "join", "communicate")


def propose_teardowns(defect: Defect, target: Target) -> list[Diff]:
    if defect.guilty_test is None:
        return []
    guilty = NodeId.parse(defect.guilty_test)
    file = File.of(target.tree, target.config.test_path(guilty))
    if file is None:
        return []
    test = find_function(file.source.module, guilty)
    used = list(_fixtures_of(test, file)) if test else []
    own = [(file, test)] if test else []
    aimed = [*_narrow_scopes(used), *_wait_for_children([*own, *used])]
    on_gpu = defect.failing.memory is not None and defect.failing.memory.meter == "gpu"
    collect = _collect(file, guilty.function, on_gpu=on_gpu)
    # A collection frees nothing that something still refers to.
    kind = defect.holder.kind if defect.holder else None
    return [collect, *aimed] if kind == "cycle" else [*aimed, collect] if kind is None else aimed


def _fixtures_of(test: Function, file: File) -> Iterator[tuple[File, Function]]:
    """Yields the fixtures that a test asks for, itself or through others, nearest first."""
    folders = map(str, PurePosixPath(file.path).parents)
    conftests = (File.of(file.tree, posixpath.normpath(f"{each}/conftest.py")) for each in folders)
    known: dict[str, tuple[File, Function]] = {}
    for each in (file, *filter(None, conftests)):
        for _, function in functions(each.source.module):
            if is_fixture(function):
                known.setdefault(function.name, (each, function))
    wanted = [argument.arg for argument in test.args.args]
    for name in wanted:
        if found := known.pop(name, None):
            wanted += [argument.arg for argument in found[1].args.args]
            yield found


def _narrow_scopes(fixtures: list[tuple[File, Function]]) -> Iterator[Diff]:
    for file, function in fixtures:
        marks = (mark for mark in function.decorator_list if isinstance(mark, ast.Call))
        for scope in (k.value for mark in marks for k in mark.keywords if k.arg == "scope"):
            if isinstance(scope, ast.Constant) and scope.value != "function":
                yield file.propose(
                    "teardown",
                    [file.source.replace(scope, '"function"')],
                    f"give the fixture {function.name} the scope of one test",
                    f"Each test that uses {function.name} now makes its own, which takes longer.",
                )


def _wait_for_children(bodies: list[tuple[File, Function]]) -> Iterator[Diff]:
    for file, function in bodies:
        calls = [node for node in ast.walk(function) if isinstance(node, ast.Call)]
        waited = {_process_of(call) for call in calls if called_name(call) in _WAITS}
        wait = "wait" if b"Popen" in file.source.content else "join"
        edits = [
            file.source.after(node, f"{process}.{wait}()")
            for node in ast.walk(function)
            if isinstance(node, ast.Expr) and isinstance(node.value, ast.Call)
            if called_name(node.value) in _STOPS
            and (process := _process_of(node.value))
            and process not in waited
        ]
        if edits:
            yield file.propose(
                "teardown",
                edits,
                f"wait in {function.name} until its child process has ended",
                "A child that ignores the signal now holds the test up.",
            )


def _process_of(call: ast.Call) -> str | None:
    """Returns the `server` of `server.kill()` and of `os.killpg(server.pid, ...)`."""
    pids = (node for argument in call.args for node in ast.walk(argument))
    pid = next((n for n in pids if isinstance(n, ast.Attribute) and n.attr == "pid"), call.func)
    name = ast.unparse(pid.value) if isinstance(pid, ast.Attribute) else None
    return None if name == "os" else name


def _collect(file: File, guilty: str, *, on_gpu: bool) -> Diff:
    source = file.source
    with_torch = on_gpu or source.imports("torch")
    fixture = [
        "@pytest.fixture(autouse=True)",
        "def release_memory():",
        "    yield",
        "    gc.collect()",
        *["    torch.cuda.empty_cache()"] * with_torch,
    ]
    first = next(node for node in source.module.body if isinstance(node, Function | ast.ClassDef))
    edits: list[Edit] = source.add_imports("gc", "pytest", *["torch"] * with_torch)
    return file.propose(
        "teardown",
        [*edits, source.before(first, *fixture, "", "")],
        f"collect garbage after {guilty} and the other tests of its file",
        "The reference cycle stays, so other code that makes one still holds its memory.",
    )

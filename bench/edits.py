"""Edits sampled tests of a real checkout, and runs the checkout's ruff on every diff.

    python bench/edits.py CHECKOUT --uses vllm_runner --set gpu_memory_utilization=0.35
                          [--too-small 80GiB] [--under tests] [--sample 60] [--seed 0] [--show]

It draws test functions whose own text has the word `--uses` (or, with `--anywhere`, whose file's
has), and one set of parameters for each. It exits with 1 if a diff makes ruff complain.
"""

import argparse
import ast
import random
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

from oomedic.config import Config
from oomedic.errors import InputError
from oomedic.knobs import set_knobs, set_memory_floor
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._repository import is_test_module, python_files
from oomedic.knobs._trace.cases import case_id
from oomedic.knobs._trace.values import HOLE
from oomedic.records.nodeid import NodeId
from oomedic.sizes import parse_size
from oomedic.tree import Tree

Edit = Callable[[Tree, Config, NodeId], object]


def list_tests(tree: Tree, arguments: argparse.Namespace) -> Iterator[NodeId]:
    for path in filter(is_test_module, python_files(tree, arguments.under)):
        text = tree.read(path).decode(errors="replace")
        if arguments.uses not in text:
            continue
        try:
            body = ast.parse(text).body
        except SyntaxError:
            print(f"unreadable: {path}")
            continue
        lines = text.split("\n")
        scopes = [((), body), *(((n.name,), n.body) for n in body if isinstance(n, ast.ClassDef))]
        for classes, nodes in scopes:
            for node in nodes:
                name = getattr(node, "name", "")
                own = "".join(lines[node.lineno - 1 : node.end_lineno])
                if name.startswith("test") and (arguments.anywhere or arguments.uses in own):
                    yield NodeId(path, classes, name)


def with_parameters(tree: Tree, test: NodeId, draw: random.Random) -> NodeId:
    """Returns one case of the test, as CI would name it, or all where no id can be told."""
    try:
        cases = Survey.of(tree, Config(), test).subject.parameters.sample(32)
    except InputError:
        return test
    labels = [label for label in map(case_id, cases) if label and HOLE not in label]
    return replace(test, parameters=draw.choice(labels)) if labels else test


def complaints(root: Path, path: str, content: bytes) -> int:
    ruff = [sys.executable, "-m", "ruff"]
    flags = ["--no-cache", "--quiet", "--stdin-filename", path]
    run = partial(subprocess.run, input=content, cwd=root, capture_output=True, check=False)
    linted = run([*ruff, "check", "--output-format=concise", *flags])
    return len(linted.stdout.splitlines()) + run([*ruff, "format", "--check", *flags]).returncode


def attempt(root: Path, test: NodeId, edit: Edit, *, show: bool) -> str:
    tree = Tree(root)
    try:
        changes = edit(tree, Config(), test)
    except InputError as error:
        print(f"refused: {test}: {error}")
        return "refused"
    worse = any(
        complaints(root, path, content) > complaints(root, path, Tree(root).read(path))
        for path, content in tree.edits.items()
        if path.endswith(".py")
    )
    if worse or show:
        print(f"{'ruff complains' if worse else 'edited'}: {test}: {changes}"[:600])
        print(tree.diff().decode(errors="replace"))
    return "ruff complains" if worse else "clean"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path)
    parser.add_argument("--uses", required=True)
    parser.add_argument("--anywhere", action="store_true")
    parser.add_argument("--set", required=True, metavar="NAME=NUMBER")
    parser.add_argument("--too-small", type=parse_size)
    parser.add_argument("--under", default="tests")
    parser.add_argument("--sample", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", action="store_true", help="print every diff")
    arguments = parser.parse_args()
    name, _, value = arguments.set.partition("=")
    edits: dict[str, Edit] = {name: partial(set_knobs, settings={name: float(value)})}
    if arguments.too_small:
        edits["marker"] = partial(set_memory_floor, too_small_bytes=arguments.too_small)
    tree, draw = Tree(arguments.checkout), random.Random(arguments.seed)
    tests = list(list_tests(tree, arguments))
    chosen = draw.sample(tests, min(arguments.sample, len(tests)))
    outcomes = {label: Counter[str]() for label in edits}
    for test in (with_parameters(tree, each, draw) for each in chosen):
        for label, edit in edits.items():
            outcomes[label][attempt(tree.root, test, edit, show=arguments.show)] += 1
    print(f"{len(chosen)} of {len(tests)} tests, in {time.process_time():.0f} s of CPU")
    for label, counts in outcomes.items():
        print(f"  {label}: {dict(counts)}")
    return int(any(counts["ruff complains"] for counts in outcomes.values()))


if __name__ == "__main__":
    sys.exit(main())

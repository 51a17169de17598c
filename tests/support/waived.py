"""A repository with waivers, laid out like TensorRT-LLM."""

import textwrap

from oomedic.config import Config
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree
from oomedic.waivers import lift_for_trial, lift_waivers

ROOT = "tests/integration/defs"
WAIVES = "tests/integration/test_lists/waives.txt"
CONFIG = Config.model_validate({"tests": {"root": ROOT}, "waivers": {"files": [WAIVES]}})


def tree_of(folder, files):
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        (folder / path).write_bytes(data)
    return Tree(folder)


def lift(tree, test, *, config=CONFIG, platforms=("H100",), bugs=(), wider=False, **evidence):
    """`wider` goes on to lift what a trial needs lifted."""
    parsed, scope = NodeId.parse(test), {"platforms": platforms, "bugs": bugs}
    lifted = lift_waivers(tree, config, parsed, **scope, **evidence)
    if wider:
        lift_for_trial(tree, config, parsed, lifted, **scope)
    return lifted

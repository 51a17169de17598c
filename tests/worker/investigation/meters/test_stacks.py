from pathlib import Path

import pytest

from oomedic_worker.investigation.meters.stacks import UNATTRIBUTED, Stacks

CHECKOUT = Path("/home/ci/copies/abc")


@pytest.mark.parametrize(
    ("file", "place"),
    [
        (f"{CHECKOUT}/tests/../engine/llm.py", ("engine/llm.py", True)),
        (f"{CHECKOUT}/.venv/lib/python3.12/site-packages/torch/nn.py", ("torch/nn.py", False)),
        ("/usr/lib/python3/dist-packages/numpy/core.py", ("numpy/core.py", False)),
        ("/usr/lib/python3.12/json/decoder.py", ("json/decoder.py", False)),
        ("/home/ci/serve.py", ("serve.py", False)),
        (f"{CHECKOUT}d/engine/llm.py", ("engine/llm.py", False)),
        ("/opt/lib/python3.12/site-packages/_pytest/python.py", None),
        (f"{CHECKOUT}/.oomedic-x1/oomedic_probe/plugin.py", None),
        (f"{CHECKOUT}/.oomedic-x1/sitecustomize.py", None),
        ("/opt/venv/bin/pytest", None),
        ("<frozen runpy>", None),
    ],
)
def test_a_path_loses_its_home_and_the_harness_is_dropped(file, place):
    assert Stacks(CHECKOUT).place(file) == place


def test_a_deep_stack_keeps_its_innermost_frames_and_the_repositorys():
    stacks = Stacks(CHECKOUT)
    frames = [("/opt/torch/module.py", line, "call") for line in range(100)]
    number, working = stacks.number([*frames, (f"{CHECKOUT}/test_a.py", 7, "test_a")])
    stack = [str(frame) for frame in stacks.all()[number]]
    assert (working, len(stack), stack[0], stack[-1]) == (
        True,
        65,
        "torch/module.py:0",
        "test_a.py:7",
    )
    assert stacks.number([]) == (UNATTRIBUTED, True)


def test_plumbing_and_the_frames_of_a_forks_parent_are_left_out():
    library = "/opt/lib/python3.12/site-packages"
    frames = [
        (f"{library}/torch/nn/modules/linear.py", 1, "forward"),
        (f"{library}/torch/nn/modules/module.py", 2, "_call_impl"),
        (f"{library}/torch/utils/_contextlib.py", 3, "decorate_context"),
        (f"{CHECKOUT}/engine.py", 4, "serve"),
        ("/usr/lib/python3.12/multiprocessing/process.py", 5, "run"),
        (f"{CHECKOUT}/client.py", 6, "__init__"),
    ]
    stacks = Stacks(CHECKOUT)
    number, _ = stacks.number(frames)
    assert [frame.line for frame in stacks.all()[number]] == [1, 4]

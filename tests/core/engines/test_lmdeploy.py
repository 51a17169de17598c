import pytest

from oomedic.config.pool import Pool
from oomedic.knobs import find_knobs, set_knobs
from oomedic.logs.rules import rulebook
from oomedic.memory.engine_lines import read_engine_lines
from oomedic.memory.pool_frames import is_pool
from oomedic.memory.record import Frame
from support.knob_repository import at, changed_lines, write

HEAD = "from lmdeploy import PytorchEngineConfig, pipeline\ndef test_a():\n    "


@pytest.mark.parametrize(
    ("before", "settings", "after"),
    [
        (
            "pipeline('m')",
            {"cache_max_entry_count": 0.5},
            "pipeline('m', backend_config=TurbomindEngineConfig(cache_max_entry_count=0.5))",
        ),
        (
            "pipeline('m', backend_config=PytorchEngineConfig(max_batch_size=64))",
            {"max_batch_size": 8, "eager_mode": 1},
            "pipeline('m', backend_config=PytorchEngineConfig(max_batch_size=8, eager_mode=True))",
        ),
        (
            "run('lmdeploy serve api_server m')",
            {"max_batch_size": 8},
            "run('lmdeploy serve api_server m --max-batch-size 8')",
        ),
    ],
)
def test_its_knobs_are_edited(tmp_path, before, settings, after):
    head = HEAD if "pipeline" in before else "def test_a():\n    "
    tree = write(tmp_path, {"tests/test_it.py": head + before + "\n"})
    assert find_knobs(*at(tree, "test_a")).engine == "lmdeploy"
    set_knobs(*at(tree, "test_a"), settings)
    assert changed_lines(tree)[-1] == f"+    {after}"


def test_the_pipeline_of_transformers_is_not_its_own(tmp_path):
    source = "from transformers import pipeline\ndef test_a():\n    pipeline('m')\n"
    found = find_knobs(*at(write(tmp_path, {"tests/test_it.py": source}), "test_a"))
    assert (found.engine, found.knobs) == ("transformers", ())


def test_its_lines_and_frames_are_read():
    line = "updated backend_config=PytorchEngineConfig(tp=1, max_batch_size=384, session_len=None)"
    assert read_engine_lines([line]).settings == {"max_batch_size": 384}
    assert (
        rulebook().match("RuntimeError: No enough gpu memory for kv cache.").rule.kind == "starved"
    )
    path = "lmdeploy/pytorch/engine/cache_engine/engine.py"
    assert is_pool([Frame(path=path, line=120, function="allocate_gpu_cache")], Pool())

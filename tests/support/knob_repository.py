"""Small repositories for the knob tests, with an engine that records what it really ran with."""

import json
import os
import subprocess
import sys
import textwrap
from collections import defaultdict

from oomedic.config import load_config
from oomedic.knobs import find_knobs, set_knobs
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree

HEADER = """\
import os
import unittest

import pytest

from engine import LLM, CudaGraphConfig, KvCacheConfig, serve

"""
ENGINE = """
import json
import os
import re
import shlex
from dataclasses import dataclass

from ruamel.yaml import YAML

DEFAULT_BATCH = 64
SERVER_FLAGS = "--max-num-seqs 64"
FRACTION = "free_gpu_memory_fraction"
GRAPHS = "cuda_graph_config.max_batch_size"


@dataclass
class KvCacheConfig:
    free_gpu_memory_fraction: float = 0.9
    enable_block_reuse: bool = True


@dataclass
class CudaGraphConfig:
    max_batch_size: int = 0
    batch_sizes: list = None


class LLM:
    def __init__(self, model, kv_cache_config=None, cuda_graph_config=None, max_batch_size=2048,
                 max_num_tokens=8192, max_seq_len=None, max_num_seqs=256,
                 gpu_memory_utilization=1.0, backend=None):
        cache, graphs = kv_cache_config or {}, cuda_graph_config or {}
        cache, graphs = (c if isinstance(c, dict) else vars(c) for c in (cache, graphs))
        self.settings = {
            FRACTION: cache.get(FRACTION, 0.9),
            "reuse": cache.get("enable_block_reuse", True),
            GRAPHS: graphs.get("max_batch_size") or max(graphs.get("batch_sizes") or [128]),
            "max_batch_size": max_batch_size,
            "max_num_tokens": max_num_tokens,
            "max_seq_len": max_seq_len,
            "max_num_seqs": max_num_seqs,
            "gpu_memory_utilization": gpu_memory_utilization,
            "TOKEN_LIMIT": int(os.environ.get("TOKEN_LIMIT", 8192)),
        }

    def run(self):
        with open(os.environ["LEDGER"], "a") as ledger:
            test = os.environ["PYTEST_CURRENT_TEST"].rpartition(" (")[0]
            print(json.dumps([test, self.settings]), file=ledger)
        return 0.9

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        pass


def serve(command, env=None):
    words = shlex.split(command) if isinstance(command, str) else map(str, command)
    line, given = " ".join(words), {}
    if path := re.search(r"--config (\\S+)", line):
        with open(path[1]) as file:
            given = YAML(typ="safe").load(file)
    for key, value in re.findall(r"([\\w.-]+)[= ]([\\d.]+)", line):
        key = key.lstrip("-").replace("-", "_")
        if key.endswith(FRACTION):
            given["kv_cache_config"] = {FRACTION: float(value)}
        else:
            given[key] = json.loads(value)
    llm = LLM("served", **given)
    if env is not None:
        llm.settings["TOKEN_LIMIT"] = int(env.get("TOKEN_LIMIT", 8192))
    return llm
"""
CONFIG = '[[knobs]]\nenv = "TOKEN_LIMIT"\ndefault = 8192\n'


def write(root, files):
    for path, content in files.items():
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        data = content if isinstance(content, bytes) else textwrap.dedent(content).encode()
        (root / path).write_bytes(data)
    return Tree(root)


def repository(root, source, files=None):
    """A repository whose one test file is tests/test_it.py."""
    text = source if isinstance(source, bytes) else HEADER + textwrap.dedent(source)
    return write(root, {"engine.py": ENGINE, "tests/test_it.py": text, **(files or {})})


def at(tree, test):
    """The first three arguments of every function in `oomedic.knobs`."""
    return (
        tree,
        load_config(tree),
        NodeId.parse(test if ".py" in test else f"tests/test_it.py::{test}"),
    )


def written(tree, test):
    return {knob.name: knob.value for knob in find_knobs(*at(tree, test)).knobs if knob.path}


def edited(tree, test, **settings):
    set_knobs(*at(tree, test), settings)
    return tree.read("tests/test_it.py").decode()


def changed_lines(tree):
    lines = tree.diff().decode().splitlines()
    return [line for line in lines if line[0] in "+-" and not line.startswith(("+++", "---"))]


def save(tree):
    for path, content in tree.edits.items():
        (tree.root / path).write_bytes(content)


def run_pytest(root, *arguments):
    """The settings of each engine that each test really ran, and pytest's output."""
    ledger = root / "ledger.jsonl"
    ledger.write_text("")
    (root / "pytest.ini").write_text("[pytest]\npythonpath = .\n")
    environment = {
        "LEDGER": str(ledger),
        "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1",
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    done = subprocess.run(
        [
            sys.executable,
            "-m",
            "pytest",
            "-q",
            "--assert=plain",
            "-p",
            "no:cacheprovider",
            *arguments,
        ],
        cwd=root,
        env={"PATH": os.environ["PATH"], **environment},
        capture_output=True,
        text=True,
        check=False,
    )
    ran = defaultdict(list)
    for test, settings in map(json.loads, ledger.read_text().splitlines()):
        ran[test].append(settings)
    return ran, done.stdout

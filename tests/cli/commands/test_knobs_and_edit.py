import json
import subprocess
import sys

import pytest

from support.knob_repository import write

PATH = "tests/integration/defs/accuracy/test_models.py"
WAIVES = "tests/integration/test_lists/waives.txt"
TEST = "accuracy/test_models.py::test_fp8"
SOURCE = (
    b"# coding: latin-1\r\nfrom tensorrt_llm import LLM\r\n\r\n\r\ndef test_fp8():\r\n"
    b"    LLM('caf\xe9', max_batch_size=64, max_seq_len=guess())\r\n"
)


@pytest.fixture
def oomedic(tmp_path):
    waivers = f"full:A100/{TEST} SKIP (bug)\nfull:H20/{TEST} SKIP (bug)\n"
    write(tmp_path, {PATH: SOURCE, WAIVES: waivers})

    def run(*arguments):
        command = [sys.executable, "-m", "oomedic_cli", *arguments, "--repo", str(tmp_path)]
        return subprocess.run(command, capture_output=True, check=False)

    return run


def test_knobs_needs_no_config_and_no_git(oomedic):
    answer = json.loads(oomedic("knobs", TEST, "--json").stdout)
    assert answer["knobs"] == [
        {"name": "max_batch_size", "role": "batch", "value": 64, "path": PATH, "line": 6}
    ]
    assert {"name": "free_gpu_memory_fraction", "role": "fraction", "default": 0.9} in answer[
        "insertable"
    ]
    assert [(each["name"], each["line"]) for each in answer["refused"]] == [("max_seq_len", 6)]
    assert f"{PATH}:6: refused: `guess()` cannot".encode() in oomedic("knobs", TEST).stdout


def test_an_id_may_be_pasted_from_a_test_list(oomedic):
    assert json.loads(oomedic("knobs", f"{TEST} TIMEOUT (90)", "--json").stdout)["knobs"]


def test_edit_prints_a_diff_that_git_applies_and_writes_nothing(oomedic, tmp_path):
    done = oomedic("edit", TEST, "--set", "max_batch_size=16", "--unwaive", "--platform", "A100")
    assert (tmp_path / PATH).read_bytes() == SOURCE
    assert b"H20 was not verified" in done.stderr
    subprocess.run(
        ["git", "apply"], cwd=tmp_path, input=done.stdout, check=True, capture_output=True
    )
    assert (tmp_path / PATH).read_bytes() == SOURCE.replace(b"64", b"16")
    assert (tmp_path / WAIVES).read_text() == f"full:H20/{TEST} SKIP (bug)\n"


def test_edit_sets_a_variable_and_a_marker(oomedic):
    answer = json.loads(
        oomedic("edit", TEST, "--env", "A=b", "--too-small", "80GiB", "--json").stdout
    )
    assert [(each["name"], each["new"]) for each in answer["changes"]] == [
        ("A", "b"),
        ("skip_less_device_memory", 82000),
    ]
    assert "+@pytest.mark.skip_less_device_memory(82000)\r\n" in answer["patch"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((), "nothing to edit"),
        (("--set", "max_batch_size"), "--set takes NAME=VALUE"),
        (("--set", "max_batch_size=many"), "must be a number"),
        (("--set", "max_seq_len=64"), f"{PATH}:6: max_seq_len cannot be set"),
    ],
)
def test_bad_input_is_one_message(oomedic, arguments, message):
    done = oomedic("edit", TEST, *arguments)
    assert (done.returncode, done.stdout, done.stderr.count(b"\n")) == (2, b"", 1)
    assert message in done.stderr.decode()

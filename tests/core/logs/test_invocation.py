"""What a log tells of the command that ran a test, and how little of it is believed."""

import pytest

from oomedic.logs.invocation import Invocation
from support.ci_logs import findings, torch_oom

FAILURE = f"FAILED evals/test_a.py::test_b - {torch_oom()}"
IMAGE = "registry.example/ci/engine:0123abc"


def test_an_actions_step_tells_its_command_variables_and_image():
    [finding] = findings(f"""
        ##[command]/usr/bin/docker pull {IMAGE}
        ##[group]Run pip install pytest pytest-cov
        env:
          VLLM_OF_ANOTHER_STEP: 1
        ##[group]Run export VLLM_USE_V2=1
        \x1b[36;1mexport VLLM_USE_V2=1\x1b[0m
        \x1b[36;1mNCCL_CUMEM_ENABLE=0 pytest -sv evals --config-list-file=a/b.txt --tp-size 2\x1b[0m
        \x1b[36;1mexport VLLM_LATER=1\x1b[0m
        \x1b[36;1mpytest kernels/test_c.py --other\x1b[0m
        env:
          PYTORCH_ALLOC_CONF: expandable_segments:True
          VLLM_API_KEY: hunter2
        ##[endgroup]
        {FAILURE}
        """)
    assert finding.invocation == Invocation.model_construct(
        options=("--config-list-file=a/b.txt", "--tp-size=2"),
        variables={
            "PYTORCH_ALLOC_CONF": "expandable_segments:True",
            "VLLM_USE_V2": "1",
            "NCCL_CUMEM_ENABLE": "0",
        },
        image=IMAGE,
    )


@pytest.mark.parametrize(
    "command",
    [
        "+ export TLLM_X=1\n+ python3 -m pytest -m 'not slow' --slow tests/evals/test_a.py 2>&1",
        '$ bash -c "cd tests && export TLLM_X=1 && pytest -v --slow --junitxml r.xml evals/"',
        "+++ Command (1/2): TLLM_X='1' pytest --slow --shard-id=$$JOB --num-shards 2",
    ],
)
def test_a_shells_echo_tells_them_too(command):
    [finding] = findings(f"{command}\n{FAILURE}\npytest evals --later")
    assert (finding.invocation.options, finding.invocation.variables) == (
        ("--slow",),
        {"TLLM_X": "1"},
    )


def test_a_script_has_the_steps_variables():
    log = f"##[group]Run x\n  SGLANG_IS_IN_CI: true\npython3 evals/test_a.py\n{FAILURE}"
    assert findings(log)[0].invocation.variables == {"SGLANG_IS_IN_CI": "true"}


def test_another_files_command_or_a_parallel_stages_tells_nothing():
    branches = "[Pipeline] { (Branch: a)\n[Pipeline] { (Branch: b)\n+ pytest --slow"
    for log in ("+ pytest kernels --slow", branches):
        assert findings(f"{log}\n{FAILURE}")[0].invocation is None


def test_what_could_run_code_leak_or_pick_tests_is_left_out():
    options = ["-pevil", "--rootdir=a", "--override-ini=a", "--pdb", "--basetemp=a", "--a=/etc/x"]
    options += ["--a=b/../../c", "--a=$(id)", "--a=@file", "--hf-token=abc", "--deselect=a", "a"]
    variables = dict.fromkeys(("LD_PRELOAD", "VLLM_PLUGINS", "CUDA_VISIBLE_DEVICES"), "1")
    variables |= {"VLLM_A": "/tmp/x", "VLLM_B": "hf_" + "a" * 34, "VLLM_C": "a b", "VLLM_D=1": "2"}
    given = Invocation(options=options, variables=variables, image="--privileged")
    assert given == Invocation()

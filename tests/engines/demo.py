"""Real vLLM runs out of memory on the simulated card, and gets its pull request.

`make demo-vllm` runs this. The service, the worker and the GitHub stand-in are `make demo`'s.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from oomedic.errors import OomedicError
from oomedic_cli.demo.stage import open_stage
from oomedic_cli.demo.story import demo_folder, pull_requests, report_job, say, show
from oomedic_cli.output import progress
from oomedic_cli.standin import StandIn
from oomedic_worker.investigation.checkout import git
from support.card import simulated_cards

_REPOSITORY = "demo/vllm-tests"
_TESTS = "tests/long_prompts_test.py"
_PATIENCE_SECONDS = 1800
_STAND_INS = """\
vLLM and PyTorch are real and unmodified. Two things stand in for the real ones:
  GitHub   a local HTTP server on a real git repository. Nothing leaves this machine.
  The GPU  a simulated H100 that counts bytes and runs no kernels (tests/support/card/README.md).
It takes about 5 minutes and 3 GiB of memory.
"""


def vllm_variables(python):
    """Keeps vLLM on this machine, and what it compiles beside its own files."""
    cache = Path(python).parents[1] / "cache"
    return {
        "VLLM_NO_USAGE_STATS": "1",
        "DO_NOT_TRACK": "1",
        "HF_HUB_OFFLINE": "1",
        "VLLM_HOST_IP": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        # FlashInfer is not installed.
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
        "XDG_CACHE_HOME": str(cache),
        "TRITON_CACHE_DIR": str(cache / "triton"),
        "TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"),
        "VLLM_CONFIG_ROOT": str(cache / "vllm-config"),
    }


def build_repository(path, python, variables):
    shutil.copytree(Path(__file__).with_name("sample-repository"), path)
    config = [
        "[tests]",
        f"command = {json.dumps([python, '-m', 'pytest'])}",
        "[tests.env]",
        *(f"{name} = {json.dumps(value)}" for name, value in variables.items()),
        "[[platforms]]",
        'name = "H100"',
        'labels = ["gpu"]',
        'tag = "gpu"',
    ]
    (path / ".oomedic.toml").write_text("\n".join(config) + "\n")
    (path / ".gitignore").write_text("__pycache__/\n.pytest_cache/\n")
    git(path, "init", "--quiet", "--initial-branch=main")
    return commit(path, "Test long prompts")


def edit(path, old, new):
    (path / _TESTS).write_text((path / _TESTS).read_text().replace(old, new, 1))


def commit(path, subject):
    git(path, "add", "--all")
    author = ["-c", "user.name=demo", "-c", "user.email=ci@demo.example"]
    git(path, *author, "commit", "--quiet", "--message", subject)
    return git(path, "rev-parse", "HEAD").strip()


def run_ci(path, python, variables, *, should_fail):
    run = subprocess.run(
        [python, "-m", "pytest", "-v", "--tb=short"],
        cwd=path,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        errors="replace",
        check=False,
    )
    ran_out = run.returncode and "CUDA out of memory" in run.stdout
    if not (ran_out if should_fail else run.returncode == 0):
        raise OomedicError(f"vLLM's test did not end as it should. Its log:\n{run.stdout[-5000:]}")
    return run


def play(folder, python, variables, hub, stage):
    path = folder / "vllm-tests"
    say("Running CI at a first commit. The first run also compiles vLLM's kernels")
    green = build_repository(path, python, variables)
    passed = run_ci(path, python, variables, should_fail=False)
    say("A second commit gives the KV cache 99% of the card, and a third skips the test")
    edit(path, "=0.9,", "=0.99,")
    failed = commit(path, "Give the KV cache more room")
    ran_out = run_ci(path, python, variables, should_fail=True)
    edit(path, "from vllm", "import pytest\nfrom vllm")
    skip = '@pytest.mark.skip(reason="CUDA out of memory")\n'
    edit(path, "def test_", f"{skip}def test_")
    commit(path, "Skip a test that runs out of memory")
    repository = hub.add_repository(_REPOSITORY, path)
    stage.await_service()
    report_job(repository, passed, green, send=False)
    report_job(repository, ran_out, failed, send=True)
    return pull_requests(stage, repository, 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--once", action="store_true", help="exit once the pull request is open")
    parser.add_argument("--json", action="store_true", help="print the pull request as JSON")
    arguments = parser.parse_args()
    python = os.environ["OOMEDIC_TEST_CUDA_PYTHON"]
    progress.print(_STAND_INS)
    with demo_folder() as folder, simulated_cards(folder / "cards") as cards:
        variables = cards.variables(python) | vllm_variables(python)
        options = {"device": ["--device", "0"], "patience_seconds": _PATIENCE_SECONDS}
        with (
            StandIn(folder / "github") as hub,
            open_stage(folder, hub, 0, repository=_REPOSITORY, **options) as stage,
        ):
            pulls = play(folder, python, variables, hub, stage)
            show(pulls, stage, once=arguments.once, as_json=arguments.json)


if __name__ == "__main__":
    try:
        main()
    except OomedicError as error:
        sys.exit(f"error: {error}")

import subprocess
from textwrap import dedent

import pytest

from oomedic.config import load_config
from oomedic.errors import InputError
from oomedic.tree import Tree
from oomedic_service.github.workflow import WORKFLOW_PATH, render_workflow
from oomedic_service.scheduling.placement import Place, place_job
from support.github import commit_files

CONFTEST = """
def pytest_addoption(parser):
    parser.addoption(
        "--waives-file",
        "-S",
    )
    parser.addoption("-P", '--test-prefix')
"""
WAIVES = "tests/integration/test_lists/waives.txt"
STAGES = ("DGX_H100", "H100_PCIe", "B200", "A10", "RTXPro6000D")
LIKE_TENSORRT_LLM = {
    "tests/integration/defs/conftest.py": CONFTEST,
    "tests/integration/defs/accuracy/test_llm.py": "from tensorrt_llm import LLM\n",
    "tests/integration/defs/perf/test_rival.py": "import vllm\n",
    "tests/unittest/conftest.py": CONFTEST,
    "tests/unittest/test_ops.py": "import tensorrt_llm\nimport torch\n",
    "3rdparty/other/tests/test_a.py": "import sglang\n",
    WAIVES: "full:DGX_H100/accuracy/test_llm.py::TestLlama::test_fp8 SKIP (https://b.example/1)\n"
    "unittest/test_ops.py::test_add SKIP\nunittest/test_ops.py::test_mul SKIP\n"
    "full:GB300/accuracy/test_llm.py::test_gone SKIP\n"
    "full:sm100/accuracy/test_llm.py::test_b SKIP\n",
    "jenkins/Tests.groovy": "".join(
        f'    "{name}-PyTorch-1": ["pool", "list", 1],\n' for name in (*STAGES, "CPU")
    ),
}
WORKFLOW = """
on:
  workflow_call:
    inputs:
      big: {default: 8-gpu-h200}
env: {IS_IN_CI: true, UNREAD: 1, TOKEN: "${{ secrets.TOKEN }}", MODELS: /mnt/models}
jobs:
  lint:
    runs-on: ubuntu-latest
    steps:
      - run: pip install pytest
      - run: cd tools && python3 -m pytest test_lint.py
  one:
    runs-on: [self-hosted, Linux, gpu]
    steps:
      - run: |
          cd test/srt
          python3 run_suite.py --suite per-commit
  matrix:
    runs-on: [self-hosted, gpu, "${{ matrix.card }}"]
    strategy:
      matrix:
        card: [l40s]
        include: [{card: mi300x}]
  group:
    runs-on: {group: large, labels: "${{ inputs.big }}"}
  choice:
    runs-on: ${{ github.event_name == 'push' && 'b200' || 'ubuntu-latest' }}
  unknown:
    runs-on: ${{ needs.plan.outputs.gpu_runner }}
"""
LIKE_SGLANG = {
    ".github/workflows/ci.yml": WORKFLOW,
    "test/srt/test_server.py": 'ARGS = ["--mem-fraction-static", "0.8"]\n',
    "test/srt/test_models.py": "from sglang.test import runners\n",
    "tools/test_lint.py": "READ = 'IS_IN_CI', 'TOKEN', 'MODELS'",
}


@pytest.fixture
def init(tmp_path, oomedic):
    def run(files, *options):
        repo = commit_files(tmp_path / "repo", files)
        answer = oomedic("init", "--repo", repo, "--json", *options)
        return load_config(Tree(repo)), answer["warnings"]

    return run


def test_a_repository_with_a_waiver_file_and_jenkins_stages(init, tmp_path):
    config, warnings = init(LIKE_TENSORRT_LLM)
    assert (config.engine, config.tests.root) == ("tensorrt-llm", "tests/integration/defs")
    options = ("--waives-file=../test_lists/waives.txt", "--test-prefix={platform}")
    assert config.tests.command == ("python", "-m", "pytest", *options)
    assert config.waivers.files == (WAIVES,)
    assert tuple(platform.name for platform in config.platforms) == STAGES
    assert place_job(config.platforms, job="DGX_H100-4_GPUs-2") == Place("DGX_H100", "dgx_h100")
    assert warnings == ["Waivers name GB300; say in [[platforms]] which jobs those are."]
    assert len((tmp_path / "repo/.oomedic.toml").read_text().splitlines()) < 25


def test_with_no_waiver_yet_the_root_is_the_conftest_nearest_their_file(init):
    config, _ = init(LIKE_TENSORRT_LLM | {WAIVES: ""})
    assert config.tests.root == "tests/integration/defs"


def test_a_repository_on_buildkite(init):
    pipeline = """
    steps:
      - group: models
        steps:
          - agents: {queue: gpu_1_queue}
            commands: ["pytest -v -s models/test_a.py::test_one", "pytest engine"]
      - agents: {queue: cpu_queue}
      - wait
      - {device: h200_18gb, label: "(H200 MIG) Models (large)"}
      - {device: h200_18gb, label: "Engine (H200 MIG)"}
      - {device: h200, label: "Engine (H200 MIG)"}
      - device: cpu-small
    """
    files = {
        f"tests/{name}": "from vllm import LLM\n"
        for name in ("models/test_a.py", "engine/test_b.py")
    }
    config, warnings = init(files | {".buildkite/pipeline.yaml": dedent(pipeline)})
    assert (config.engine, config.tests.root) == ("vllm", "tests")
    assert "name a device and no queue: h200." in warnings[0]
    # `python -m pytest` would let tests/engine shadow a package of that name.
    assert config.tests.command == ("pytest",)
    assert place_job(config.platforms, job="(H200 MIG) Models 2").platform == "h200_18gb"
    assert place_job(config.platforms, ["queue=gpu_1_queue"]).platform == "gpu_1_queue"
    assert [platform.name for platform in config.platforms] == ["h200_18gb", "h200", "gpu_1_queue"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_a_repository_on_github_actions(init, encoding):
    saved = {
        path: f"# café\n{text}".replace("\n", "\r\n").encode(encoding)
        for path, text in LIKE_SGLANG.items()
    }
    config, warnings = init(saved)
    assert (config.engine, config.tests.root, warnings) == ("sglang", "test/srt", [])
    assert [platform.labels for platform in config.platforms] == [
        ("gpu", "l40s"),
        ("b200",),
        ("8-gpu-h200",),
        ("gpu", "mi300x"),
        ("gpu",),
    ]
    assert config.tests.command == ("python3", "-m", "pytest")
    assert config.tests.env == {"IS_IN_CI": "true"}
    assert place_job(config.platforms, ["self-hosted", "gpu", "l40s"]).tag == "gpu,l40s"


def test_labels_take_the_name_that_waivers_give_them(init):
    waives = "".join(f"full:{name}/test_a.py::test_a SKIP\n" for name in ("H100", "DGX_H100"))
    agents = "agent { label 'linux && dgx-h100 || h100-x2' }\nnode('builder')\n"
    files = {"tests/test_a.py": "import torch\n", "tests/waives.txt": waives, "Jenkinsfile": agents}
    config, warnings = init(files)
    names = {platform.labels: platform.name for platform in config.platforms}
    assert names == {("dgx-h100",): "DGX_H100", ("h100-x2",): "H100"}
    assert (config.engine, warnings) == ("pytorch", [])


@pytest.mark.parametrize(
    ("labels", "options", "name"),
    [("gpu", "", "gpu"), ("gpu, h100", "", "H100"), ("gpu", "--test-prefix=B200-1", "B200")],
)
def test_a_waiver_s_platform_is_never_guessed(init, labels, options, name):
    workflow = f"jobs:\n  a:\n    runs-on: [{labels}]\n    steps:\n      - run: pytest {options}\n"
    files = {"test_a.py": "import vllm\n", "waives.txt": "full:B200/test_a.py::test_a SKIP\n"}
    config, warnings = init(files | {".github/workflows/ci.yml": workflow})
    assert [platform.name for platform in config.platforms] == [name]
    assert len(warnings) == (name != "B200")


def test_odd_files_are_named_and_do_not_stop_it(init):
    bomb = "a0: &a0 {steps: []}\n" + "".join(
        f"a{n + 1}: &a{n + 1} {{steps: [{f'*a{n},' * 9}]}}\n" for n in range(12)
    )
    files = {
        ".github/workflows/broken.yml": "jobs: [",
        ".github/workflows/list.yml": "- 1\n",
        ".github/workflows/odd.yml": "jobs: {a: 1, b: {runs-on: 'gpu \"x\" \\ é😀'}}",
        ".buildkite/bomb.yml": f"{bomb}steps: [*a12]\n",
        "tests/test_binary.py": bytes(range(256)),
    }
    config, warnings = init(files)
    assert [platform.labels for platform in config.platforms] == [('gpu "x" \\ é😀',)]
    assert warnings[1:] == [".github/workflows/broken.yml is not valid YAML."]
    assert "No known engine" in warnings[0]


def test_it_needs_no_git_and_finds_the_top_from_below(tmp_path, oomedic, monkeypatch):
    (tmp_path / "plain").mkdir()
    assert "No test_*.py file" in oomedic("init", "--repo", "plain")
    assert load_config(Tree(tmp_path / "plain")).tests.root == "."
    monkeypatch.chdir(commit_files(tmp_path / "repo", LIKE_SGLANG) / "test")
    oomedic("init")
    assert load_config(Tree(tmp_path / "repo")).engine == "sglang"
    with pytest.raises(InputError, match="no such repository"):
        oomedic("init", "--repo", "absent")


def test_it_overwrites_only_when_told_to(tmp_path, oomedic):
    repo = commit_files(tmp_path / "repo", LIKE_SGLANG | {".oomedic.toml": "# mine\n"})
    assert "--force replaces it" in oomedic("init", "--repo", repo)
    assert 'engine = "sglang"' in oomedic("init", "--repo", repo, "--dry-run", "--force")
    assert (repo / ".oomedic.toml").read_text() == "# mine\n"
    assert oomedic("init", "--repo", repo, "--force", "--json")["written"] == [".oomedic.toml"]
    assert not (repo / WORKFLOW_PATH).exists()

    (repo / ".oomedic.toml").unlink()
    (repo / ".oomedic.toml").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(InputError, match="out of the repository"):
        oomedic("init", "--repo", repo, "--force")


def test_what_git_cannot_bring_back_is_kept_even_with_force(tmp_path, oomedic):
    repo = commit_files(tmp_path / "repo", LIKE_SGLANG | {".oomedic.toml": "# committed\n"})
    for text in (None, None, "# first\n", "# second\n"):
        if text:
            (repo / ".oomedic.toml").write_text(text)
        oomedic("init", "--repo", repo, "--force")
    kept = sorted(repo.glob(".oomedic.toml.*"))
    assert [path.read_text() for path in kept] == ["# first\n", "# second\n"]


def test_it_points_out_a_dco_and_a_line_that_waives_nothing(init, tmp_path):
    _, warnings = init(LIKE_SGLANG | {"DCO": "", "waives.txt": "test/srt/test_models.py SKPI\n"})
    assert warnings == ["waives.txt:1 waives nothing: it has no SKIP, XFAIL or UNSTABLE."]
    assert "# sign_off = " in (tmp_path / "repo/.oomedic.toml").read_text()


@pytest.mark.parametrize(
    ("remote", "enterprise"),
    [("git@github.com:a/b.git", False), ("https://me@git.corp.example/a/b", True)],
)
def test_the_runner_workflow_on_request(tmp_path, oomedic, remote, enterprise):
    repo = commit_files(tmp_path / "repo", LIKE_SGLANG)
    subprocess.run(["git", "-C", repo, "remote", "add", "origin", remote], check=True)
    oomedic("init", "--repo", repo, "--workflow")
    assert (repo / WORKFLOW_PATH).read_text() == render_workflow(enterprise=enterprise)
    assert {platform.runner for platform in load_config(Tree(repo)).platforms} == {"actions"}

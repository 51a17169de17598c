"""The shipped workflow: linted by actionlint, and run by act on this machine."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from oomedic_cli.demo.sample import GREEDY_TEST
from oomedic_service.github.workflow import ARTIFACT_NAME, WORKFLOW_PATH, render_workflow
from support.github import commit_files
from support.publishing import ON_ACTIONS, zipped
from support.stacks import absent

PINNED = re.compile(r"actions/upload-artifact@[0-9a-f]{40}")
# Stands in for actions/upload-artifact, which act would get from github.com.
UPLOAD = """
name: upload
inputs: {name: {}, path: {}, retention-days: {}}
runs:
  using: composite
  steps:
    - shell: bash
      run: cp -R "${{ inputs.path }}" "%s/${{ inputs.name }}"
"""


def tool(name):
    return shutil.which(name) or absent(f"{name} is not on PATH")


@pytest.mark.parametrize("enterprise", [False, True])
def test_actionlint_finds_nothing(tmp_path, enterprise):
    (tmp_path / "oomedic.yml").write_text(render_workflow(enterprise))
    # actionlint knows only github.com, which has retired the version that Enterprise Server needs.
    allowed = ["-ignore", "upload-artifact@v3"] if enterprise else []
    done = subprocess.run(
        [tool("actionlint"), *allowed, "oomedic.yml"], cwd=tmp_path, capture_output=True, text=True
    )
    assert (done.returncode, done.stdout) == (0, "")
    # An organisation can require that every action is pinned to a commit.
    assert bool(PINNED.search(render_workflow(enterprise))) != enterprise


def act(folder, hub, inputs, **variables):
    """Runs the workflow without Docker, and gives its artifact's files."""
    commit_files(folder / "project", {WORKFLOW_PATH: render_workflow()})
    commit_files(folder / "upload", {"action.yml": UPLOAD % folder})
    (folder / "event.json").write_text(json.dumps({"inputs": inputs}))
    command = [
        *(tool("act"), "workflow_dispatch", "--eventpath", folder / "event.json"),
        *("--platform", "gpu=-self-hosted", "--container-daemon-socket", "-"),
        *("--no-cache-server", "--cache-server-addr", "127.0.0.1"),
        *("--artifact-server-addr", "127.0.0.1", "--action-offline-mode"),
        *("--github-instance", hub.url.removeprefix("http://")),
        *("--local-repository", f"{PINNED.search(render_workflow())[0]}={folder / 'upload'}"),
        *("--env", f"GITHUB_SERVER_URL={hub.url}", "--env", "GITHUB_REPOSITORY=acme/engine"),
        *("--secret", f"GITHUB_TOKEN={hub.token}"),
        *(f"--var={name}={value}" for name, value in variables.items()),
    ]
    env = {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HOME": str(folder),
        "ACT_DISABLE_VERSION_CHECK": "1",
        "DOCKER_HOST": f"unix://{folder}/no-docker",
        "PIP_NO_INDEX": "1",
    }
    done = subprocess.run(
        command, cwd=folder / "project", env=env, stdin=subprocess.DEVNULL, capture_output=True
    )
    print(done.stdout.decode(), done.stderr.decode())
    artifact = folder / ARTIFACT_NAME
    files = [path for path in artifact.rglob("*") if path.is_file()]
    return done.returncode, {str(path.relative_to(artifact)): path.read_bytes() for path in files}


def test_act_runs_a_dispatched_investigation_through_to_its_pull_request(watch, tmp_path):
    tool("act")
    conftest = watch.repo.read("tests/conftest.py").decode()
    spy = f"\nimport os\nopen({str(tmp_path / 'seen')!r}, 'a').write(repr(os.environ))\n"
    watch.repo.push({WORKFLOW_PATH: render_workflow(), "tests/conftest.py": conftest + spy})
    watch.configure(ON_ACTIONS)
    watch.fail(GREEDY_TEST)
    run = watch.repo.runs[-1]

    status, files = act(tmp_path, watch.hub, run.inputs, OOMEDIC_FLAGS="--memory-limit 4GiB")
    assert status == 0 and sorted(files) == ["result.sealed", "runner.log"]
    watch.repo.finish_run(run, artifacts={ARTIFACT_NAME: zipped(files)})
    watch.settle(skip_waits=2)

    assert "+    kv_cache_config = KvCacheConfig(free_gpu_memory_fraction=0.8)" in watch.repo.diff(
        1
    )
    assert watch.hub.token not in (tmp_path / "seen").read_text()


def test_the_workflow_installs_no_package_by_name(hub, tmp_path):
    inputs = {"key": "1", "labels": '["gpu"]', "minutes": "5", "job": "{}"}
    status, files = act(tmp_path, hub, inputs, OOMEDIC_SOURCE="oomedic")
    assert status == 1
    assert files == {"runner.log": b"error: OOMEDIC_SOURCE must be a URL or an absolute path\n"}

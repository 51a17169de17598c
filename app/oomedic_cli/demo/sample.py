"""Builds the sample repository, with two real out-of-memory bugs, and runs its CI."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from oomedic.sizes import GIB, KIB
from oomedic_worker.investigation.checkout import git

MEMORY_LIMIT_BYTES = 4 * GIB
PLATFORM = "H100"
LABELS = ("self-hosted", "gpu")
# Its KV pool leaves no room for the graphs: tuning.
GREEDY_TEST = "test_generation.py::test_long_context"
LEAKING_TEST = "test_generation.py::test_logprobs"

_FILES = Path(__file__).with_name("sample-repository")
_SAMPLER = "pocketllm/sampler.py"
_TESTS = "tests/test_generation.py"
_WAIVES = "tests/waives.txt"
_PYTEST = (sys.executable, "-m", "pytest")
_TEST_ENVIRONMENT = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
_NO_GIT_CONFIG = {
    "GIT_CONFIG_GLOBAL": os.devnull,
    "GIT_CONFIG_NOSYSTEM": "1",
    "GIT_CONFIG_COUNT": "0",
}
_CONFIG = f"""\
engine = "tensorrt-llm"

[tests]
root = "tests"
command = {json.dumps([*_PYTEST, "--platform={platform}"], ensure_ascii=False)}
env = {{ PYTEST_DISABLE_PLUGIN_AUTOLOAD = "1" }}

[waivers]
files = ["{_WAIVES}"]

[[platforms]]
name = "{PLATFORM}"
labels = ["gpu"]
tag = "gpu"
"""


@dataclass(frozen=True)
class Sample:
    path: Path
    # Every test passes.
    green: str
    # Two tests run out of memory, and are not waived yet.
    failed: str
    # The same code, with both tests waived: the tip of `main`.
    tip: str

    def run_ci(self, *tests: str, commit: str | None = None) -> subprocess.CompletedProcess[str]:
        """Runs the tests under the limit, by default at the failed commit. `stdout` is the log."""
        limited = ("sh", "-c", f'ulimit -d {MEMORY_LIMIT_BYTES // KIB} && exec "$@"', "sh")
        with tempfile.TemporaryDirectory(prefix="ci-", dir=self.path.parent) as folder:
            _git(Path(folder), "clone", "--quiet", "--no-checkout", str(self.path), ".")
            _git(Path(folder), "checkout", "--quiet", commit or self.failed)
            return subprocess.run(
                [*limited, *_PYTEST, "-v", "--tb=short", f"--platform={PLATFORM}", *tests],
                cwd=Path(folder, "tests"),
                env=own_environment() | _TEST_ENVIRONMENT,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                encoding="utf-8",
                errors="replace",
                check=False,
            )


def own_environment() -> dict[str, str]:
    """The user's environment, less what would change the demo: their oomedic, git and proxies."""
    kept = {
        name: value
        for name, value in os.environ.items()
        if not name.upper().startswith(("OOMEDIC_", "GIT_", "PYTEST_", "CELERY_"))
        and not name.lower().endswith("_proxy")
    }
    return kept | _NO_GIT_CONFIG


def _git(folder: Path, *arguments: str) -> str:
    settings = ["user.name=pocketllm", "user.email=ci@pocketllm.example"]
    settings += (f"core.excludesFile={os.devnull}", f"core.attributesFile={os.devnull}")
    options = [word for setting in settings for word in ("-c", setting)]
    return git(folder, *options, *arguments, env=_NO_GIT_CONFIG).strip()


def build_sample(folder: Path) -> Sample:
    """Makes the repository in `folder`, which must be empty or absent."""
    folder = folder.resolve()
    for source in _FILES.rglob("*"):
        if source.is_file() and "__pycache__" not in source.parts:
            target = folder / source.relative_to(_FILES)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, target)
    (folder / ".oomedic.toml").write_text(_CONFIG, encoding="utf-8")
    (folder / ".gitignore").write_text("__pycache__/\n")

    def commit(subject: str, path: str, old: str = "", new: str = "") -> str:
        (folder / path).write_text((folder / path).read_text().replace(old, new, 1))
        _git(folder, "add", "--all")
        _git(folder, "commit", "--quiet", "--message", subject)
        return _git(folder, "rev-parse", "HEAD")

    _git(folder, "init", "--quiet", "--initial-branch=main")
    green = commit("Add the engine and its tests", _TESTS)
    commit("Keep logprobs for streaming", _SAMPLER, "            del self.recent[:-1]\n")
    failed = commit("Give the long-context test a larger KV cache", _TESTS, "=0.7)", "=0.95)")
    waivers = "".join(
        f"full:{PLATFORM}/{test} SKIP (https://bugs.example/{number})\n"
        for number, test in enumerate((GREEDY_TEST, LEAKING_TEST), 1041)
    )
    tip = commit("Waive two tests that run out of memory", _WAIVES, new=waivers)
    return Sample(folder, green, failed, tip)

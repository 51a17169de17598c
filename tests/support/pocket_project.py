"""The sample repository at its green commit, to be given one fault at a time."""

import json
import subprocess
import sys
from textwrap import dedent

from oomedic.records.job import Job
from oomedic_cli.demo.sample import MEMORY_LIMIT_BYTES, PLATFORM, build_sample, own_environment
from oomedic_worker.investigation.checkout import git
from oomedic_worker.investigation.investigate import investigate
from oomedic_worker.investigation.runner import Runner

TESTS = "tests/test_generation.py"
WAIVES = "tests/waives.txt"
ENGINE = "pocketllm/engine.py"
SAMPLER = "pocketllm/sampler.py"
LONG = "test_generation.py::test_long_context"
LOGPROBS = "test_generation.py::test_logprobs"
SMALL = "test_generation.py::test_small_model"
RUNNER = Runner(memory_limit_bytes=MEMORY_LIMIT_BYTES)


class Project:
    def __init__(self, folder):
        sample = build_sample(folder / "repo")
        self.path, self.green, self.out = sample.path, sample.green, folder / "out"
        self.git("reset", "--hard", self.green)

    def git(self, *arguments):
        who = ("-c", "user.name=pocketllm", "-c", "user.email=ci@pocketllm.example")
        return git(self.path, *who, "-c", "commit.gpgsign=false", *arguments)

    def change(self, path, old, new):
        text = (self.path / path).read_text()
        assert old in text
        (self.path / path).write_text(text.replace(old, new, 1))
        return self._commit(f"Change {path}")

    def append(self, path, text):
        with (self.path / path).open("a") as file:
            file.write(dedent(text))
        return self._commit(f"Add to {path}")

    def waive(self, test):
        return self.append(WAIVES, f"full:{PLATFORM}/{test} SKIP (https://bugs.example/7)\n")

    def make_greedy(self):
        return self.change(TESTS, "=0.7)", "=0.95)")

    def make_leak(self):
        return self.change(SAMPLER, "            del self.recent[:-1]\n", "")

    def investigate(self, test, on_trial=None, **job):
        job = Job(test=test, platform=PLATFORM, **job)
        return investigate(job, self.path, self.out, RUNNER, on_trial=on_trial)

    def command(self, *arguments):
        return subprocess.run(
            [sys.executable, "-m", "oomedic_cli", *map(str, arguments)],
            cwd=self.path,
            env=own_environment(),
            capture_output=True,
            text=True,
            check=False,
        )

    def answer(self, *arguments):
        options = ("--out", self.out, "--platform", PLATFORM, "--memory-limit", "4GiB", "--json")
        done = self.command(*arguments, *options)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def _commit(self, subject):
        self.git("add", "--all")
        self.git("commit", "--message", subject)
        return self.git("rev-parse", "HEAD")


def states(result):
    return {check.name: check.state for check in result.checks}


def purposes(result):
    return [trial.purpose for trial in result.trials]

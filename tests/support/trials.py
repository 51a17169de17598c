"""Writes a small project and runs real trials in it."""

import subprocess
import sys
import textwrap
from pathlib import Path

from oomedic.config import Config
from oomedic.sizes import GIB
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.investigation.trial import run_trial

LIMIT = 8 * GIB
# Mappings that are never touched count against the limit and cost no RAM.
BUFFERS = """
import mmap

MIB = 2**20


def take(mib):
    try:
        return mmap.mmap(-1, int(mib * MIB), flags=mmap.MAP_PRIVATE | 0x4000)
    except OSError:
        raise MemoryError(f"Unable to allocate {mib} MiB for an array with shape (1,)") from None


def used():
    with open("/proc/self/status") as status:
        return int(status.read().partition("VmData:")[2].split()[0]) * 1024
"""
PRELUDE = "import os, signal, subprocess, sys, time\nimport pytest\nfrom buffers import *\n"


class Project:
    def __init__(self, folder: Path, source: str = "", **files: str):
        self.path = folder / "checkout"
        self.folder = folder / "trial"
        self.write("pytest.ini", "[pytest]\npythonpath = .\n")
        self.write("buffers.py", BUFFERS)
        self.write("test_it.py", PRELUDE + textwrap.dedent(source))
        for name, text in files.items():
            self.write(f"{name}.py", text)

    def write(self, name, text):
        path = self.path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text))

    def read(self, name):
        return (self.path / name).read_text()

    @staticmethod
    def config(*flags, python=sys.executable, env=None, **tests):
        tests.setdefault("command", (str(python), "-m", "pytest", *flags))
        variables = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **(env or {})}
        return Config.model_validate({"tests": {"env": variables, **tests}})

    def run(self, *names, config=None, runner=None, seconds=240, platform=None, **options):
        runner = runner or Runner(memory_limit_bytes=LIMIT)
        return run_trial(
            self.path,
            config or self.config(),
            [name if ".py" in name else f"test_it.py::{name}" for name in names or ["test_it"]],
            runner=runner,
            meter=open_meter(runner),
            platform=platform,
            folder=self.folder,
            deadline_seconds=seconds,
            **options,
        )

    @property
    def log(self):
        return (self.folder / "log.txt").read_text()


def commit_all(path):
    git = ["git", "-C", path, "-c", "user.name=tests", "-c", "user.email=tests@example.org"]
    for arguments in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "Add the project"]):
        subprocess.run([*git, *arguments], check=True)


def site_in(record, function):
    """The largest site whose stack passes through the function."""
    sites = [s for s in record.sites if any(frame.function == function for frame in s.stack)]
    return max(sites, key=lambda site: max(site.peak_bytes, *site.kept_bytes, 0))

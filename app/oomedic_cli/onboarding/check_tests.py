"""`doctor`'s proof of a config: pytest collects one test, in a copy, just as a trial would."""

import posixpath
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from oomedic.config import Config, load_config
from oomedic.engines import detect_engine
from oomedic.errors import InputError, OomedicError
from oomedic.knobs.skips import tests_of_file
from oomedic.records.job import Job
from oomedic.tree import Tree
from oomedic_cli.onboarding.checkup import Check
from oomedic_cli.onboarding.files import Files
from oomedic_cli.pasted_id import read_test
from oomedic_worker.investigation.bench import Bench
from oomedic_worker.investigation.checkout import resolve
from oomedic_worker.investigation.copies import open_copies
from oomedic_worker.investigation.runner import Runner

# One test may lack an optional package, which says nothing about the config.
_TRIES = 3
_MEND = (
    "Run this where the tests' environment is active, or correct tests.command, root, env and "
    "setup. --test ID tries another test."
)


def check_tests(root: Path, runner: Runner, test: str | None) -> Check:
    """The config is the working tree's and the code is HEAD's, as in `repair`."""
    config = load_config(Tree(root))
    try:
        commit = resolve(root, "HEAD")
    except OomedicError as error:
        mend = "Trials run in copies of commits. In a source release: git init, add and commit."
        return Check("tests", "failed", f"{error}.", mend)
    platform = config.platforms[0].name if config.platforms else None
    try:
        with open_copies(root) as copies, tempfile.TemporaryDirectory() as logs:
            files = Files(copies.path(commit))
            tests = [str(read_test(files.tree, config, test))] if test else _likely(files, config)
            job = Job(test="", commit=commit, platform=platform)
            bench = Bench(job, config, copies, runner, logs=Path(logs))
            return _first_collected(bench, commit, islice(tests, _TRIES))
    except OomedicError as error:
        return Check("tests", "failed", f"{error}.", _MEND)


def _first_collected(bench: Bench, commit: str, tests: Iterator[str]) -> Check:
    faults = []
    for test in tests:
        try:
            collected = bench.collect(test, commit)
        except InputError as error:
            faults.append(str(error))
            continue
        if not collected.tests:
            faults.append(f"{test} skips itself, or is deselected")
        elif collected.foreign_code:
            names = " and ".join(collected.foreign_code)
            detail = f"{test} imports an installed {names} that was not built from this commit."
            mend = "No verdict can rest on that. Install this commit, or give tests.setup a build."
            return Check("tests", "warning", detail, mend)
        else:
            return Check("tests", "ok", f"pytest collects {test}.")
    if not faults:
        detail = "No committed test was found under tests.root."
        return Check("tests", "warning", detail, "Correct tests.root, or name one with --test.")
    return Check("tests", "failed", f"{faults[0].rstrip('.')}.", _MEND)


def _likely(files: Files, config: Config) -> Iterator[str]:
    """Yields a test of each folder, the fullest first, from a short file that uses the engine."""
    folders = defaultdict(list)
    for path in files.tests:
        if not posixpath.relpath(path, config.tests.root).startswith("../"):
            folders[posixpath.dirname(path)].append(path)
    for paths in sorted(folders.values(), key=len, reverse=True):
        texts = {path: files.text(path) for path in paths}
        paths.sort(key=lambda it: (detect_engine(texts[it]) != config.engine, len(texts[it])))
        names = (posixpath.relpath(path, config.tests.root) for path in paths)
        tests = (test for name in names for test in tests_of_file(files.tree, config, name))
        yield from map(str, islice(tests, 1))

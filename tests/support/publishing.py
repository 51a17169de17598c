"""The sample repository with real results, made once a test run, and a service to publish them."""

import io
import os
import shutil
import subprocess
import tempfile
import zipfile
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from oomedic.config import FILE_NAME
from oomedic.records.job import Job
from oomedic.records.result import PATCH_FILE, RESULT_FILE, read_result
from oomedic_cli.demo.sample import GREEDY_TEST, MEMORY_LIMIT_BYTES, PLATFORM, build_sample
from oomedic_service.queue.work import enqueue
from oomedic_service.store.models import Bug, Investigation, InvestigationState, Work
from oomedic_service.store.results import store_result
from oomedic_worker.investigation.investigate import investigate
from oomedic_worker.investigation.runner import Runner
from oomedic_worker.locks import locked
from support.github import standin
from support.intake import Watch
from support.processes import Deployment, wait_for
from support.rows import claim, rows
from support.stacks import REPOSITORY, fields, open_context

TESTS = "tests/test_generation.py"
WAIVES = "tests/waives.txt"
ON_ACTIONS = 'runner = "actions"\n'


@dataclass
class Recorded:
    """Shared by pytest's processes, each of which makes what is not there yet."""

    folder: Path

    @classmethod
    def shared(cls, tmp_path_factory):
        base = tmp_path_factory.getbasetemp()
        return cls((base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "recorded")

    @property
    def sample(self):
        """Its test file is executable, so that a patch can lose a mode."""
        path = self.folder / "sample"
        with locked(self.folder / "sample.lock", wait_seconds=240):
            if not path.exists():
                build_sample(path)
                (path / TESTS).chmod(0o755)
                who = ("-c", "user.name=Test", "-c", "user.email=test@example.invalid")
                commit = ("commit", "-q", "--no-gpg-sign", "-am", "Make the tests executable")
                subprocess.run(["git", "-C", path, *who, *commit], check=True)
        return path

    def result(self, test=GREEDY_TEST):
        """The result folder of a real investigation at the sample's tip."""
        out = self.folder / test.partition("::")[2]
        with locked(out.with_suffix(".lock"), wait_seconds=240):
            if not (out / RESULT_FILE).exists():
                job = Job(test=test, failed="HEAD", platform=PLATFORM)
                investigate(job, self.sample, out, Runner(memory_limit_bytes=MEMORY_LIMIT_BYTES))
        return out

    def copy(self, target, test=GREEDY_TEST, **changes):
        """With `changes` to the result. The patch's file follows its `patch`."""
        shutil.copytree(self.result(test), target)
        result = read_result(target)
        moved = {"commit": changes.get("commit", result.commit)}
        trials = (
            t.model_copy(update=moved) if t.commit == result.commit else t for t in result.trials
        )
        result = result.model_copy(update={"trials": tuple(trials)} | changes)
        (target / RESULT_FILE).write_text(result.model_dump_json())
        (target / PATCH_FILE).unlink()
        if patch := getattr(result, "patch", None):
            (target / PATCH_FILE).write_text(patch)
        return target

    def artifact(self, files=None, **changes):
        """The zip file that the workflow uploads. `files` adds to it, and None takes one out."""
        with tempfile.TemporaryDirectory() as scratch:
            folder = self.copy(Path(scratch, "result"), **changes)
            found = (path for path in folder.rglob("*") if path.is_file())
            return zipped(
                {str(p.relative_to(folder)): p.read_bytes() for p in found} | (files or {})
            )


def zipped(files, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method, compresslevel=1) as archive:
        for name, content in files.items():
            if content is not None:
                archive.writestr(name, content)
    return packed.getvalue()


def configure(repo, text):
    """Adds to the config, which ends within its one [[platforms]] entry."""
    return repo.push({FILE_NAME: repo.read(FILE_NAME).decode() + text})


def edit(repo, path, old, new, **push):
    text = repo.read(path, push.get("branch")).decode()
    assert old in text
    return repo.push({path: text.replace(old, new)}, **push)


def conflict(repo):
    """A person waives another test, next to the line that the patch removes."""
    waiver = "full:A100/test_generation.py::test_small_model SKIP (https://bugs.example/1050)\n"
    removed = f"full:{PLATFORM}/{GREEDY_TEST}"
    return edit(repo, WAIVES, removed, waiver + removed)


def changes(diff):
    return sorted(line for line in diff.splitlines() if line.startswith(("+", "-")))


def hand_in(context, folder):
    """Does what a runner does when its trials are over, for the one queued investigation."""
    test = read_result(folder).test
    queued = rows(context, Investigation, state=InvestigationState.QUEUED)
    [row] = [each for each in queued if each.job["test"] == test]
    [work] = rows(context, Work, kind="investigate", subject_id=row.id)
    store_result(claim(context, work), row.id, folder)


class Publisher(Watch):
    def __init__(self, hub, repo, context, recorded):
        super().__init__(hub, repo, context)
        self.recorded = recorded

    def settle(self, *more, **options):
        return super().settle("publish", "answer", "refresh", "dispatch", *more, **options)

    def bug(self, test=GREEDY_TEST):
        return super().bug(test)

    def configure(self, text):
        configure(self.repo, text)
        self.settle()

    def finish(self, test=GREEDY_TEST, *, settle=True, **changes):
        with tempfile.TemporaryDirectory() as scratch:
            hand_in(self.context, self.recorded.copy(Path(scratch, "result"), test, **changes))
        if settle:
            self.settle()

    def repair(self, test=GREEDY_TEST, **changes):
        """From the failed job to what is published. Returns the newest pull request or issue."""
        self.fail(test)
        self.finish(test, **changes)
        return self.repo.threads[-1] if self.repo.threads else None

    def again(self, kind, test=GREEDY_TEST):
        """Runs a handler once more, as after a crash."""
        with self.context.transaction() as session:
            enqueue(session, kind, self.bug(test).id)
        self.settle()


@contextmanager
def publishing(folder, recorded, *, app=False, **settings):
    with standin(folder) as hub:
        repo = hub.add_repository(REPOSITORY, recorded.sample, private=True)
        with open_context(folder / "home", **fields(hub.environment(app)) | settings) as context:
            yield Publisher(hub, repo, context, recorded)


@contextmanager
def deployed(folder, recorded, *, app=False, **settings):
    """The same with real processes, none of which is started yet, and none a runner."""
    with standin(folder) as hub:
        repo = hub.add_repository(REPOSITORY, recorded.sample, private=True)
        credentials = fields(hub.environment(app))
        with Deployment(folder, hub, **credentials | settings) as service:
            yield hub, repo, service


def bug_in(service, state, **where):
    return wait_for(lambda: service.rows(Bug, state=state, **where), f"a bug {state}")[0]

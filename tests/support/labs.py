"""The real lab, on a small project."""

from contextlib import contextmanager

from oomedic.records.job import Job
from oomedic_worker.investigation.checkout import resolve
from oomedic_worker.investigation.copies import open_copies
from oomedic_worker.investigation.journal import open_journal
from oomedic_worker.investigation.lab import RunnerLab, Station
from oomedic_worker.investigation.meters import open_meter
from oomedic_worker.investigation.runner import Runner
from support.trials import LIMIT, commit_all


def commit(project, **files):
    for name, text in files.items():
        project.write(name, text)
    commit_all(project.path)
    return resolve(project.path, "HEAD")


@contextmanager
def lab_for(project, config, meter=None, job=None, **runner):
    runner = Runner(memory_limit_bytes=LIMIT, **runner)
    job = Job(test="test_it.py::test_it", commit=resolve(project.path, "HEAD"), **(job or {}))
    with open_copies(project.path) as copies, open_journal(project.folder, repeat=False) as journal:
        yield RunnerLab(job, config, Station(runner, meter or open_meter(runner), copies, journal))


def said(project, trial):
    """What the test printed after `said`."""
    assert trial.outcome == "passed", trial.reason
    log = (project.folder / trial.folder / "log.txt").read_text()
    return log.partition("said ")[2].partition("\n")[0]

"""A repository that people change, under the whole service. Only the trials are scripted."""

import re
from contextlib import contextmanager

from oomedic.records.remedy import Remedy
from support.intake import TEST, watching

FILE, WAIVES = "tests/test_models.py", "tests/waives.txt"


@contextmanager
def living(folder, **settings):
    with watching(folder, **settings) as watch:
        yield Life(watch)


class Life:
    """`test_decode` runs out of memory while its fraction is above 0.8."""

    def __init__(self, watch):
        self.watch, self.repo = watch, watch.repo
        self.repo.push({WAIVES: "# Waived tests\n"})
        watch.configure(f'[waivers]\nfiles = ["{WAIVES}"]\n')
        watch.runner("gpu")

    @property
    def bug(self):
        return self.watch.bug()

    def settle(self):
        self.watch.settle("publish", "refresh", "rebuild", "sync_waivers")

    def passes(self, commit=None):
        return float(re.search(rb"fraction=([\d.]+)", self.repo.read(FILE, commit))[1]) <= 0.8

    def is_waived(self, commit=None):
        return TEST in self.repo.read(WAIVES, commit).decode()

    def set_fraction(self, value):
        text = re.sub(r"fraction=[\d.]+", f"fraction={value}", self.repo.read(FILE).decode())
        return self.repo.push({FILE: text})

    def waive(self, entry=TEST):
        return self.repo.push({WAIVES: f"{entry} SKIP (https://bugs.example/1)\n"})

    def unwaive(self):
        return self.repo.push({WAIVES: "# Waived tests\n"})

    def run_trials(self):
        """Answers the queued investigation as a runner would for the repository as it is."""
        [queued] = self.watch.queued()
        job = queued.job
        if queued.kind == "verify":
            self.watch.end("tuning_only" if self.passes(job["commit"]) else "still_failing")
        elif not self.passes():
            self.watch.end("tuning", fraction=0.8)
        elif job["failed"] and not self.passes(job["failed"]):
            self.watch.end("already_fixed", remedy=Remedy() if self.is_waived() else None)
        else:
            self.watch.end("not_reproduced", outcome="passed")
        self.settle()

    def in_review(self):
        self.watch.fail()
        self.run_trials()
        return self.repo.pulls[-1]

    def merge(self, pull):
        commit = self.repo.merge(pull.number)
        self.settle()
        return commit

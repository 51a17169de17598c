"""A lab and a history that answer from a script, so that a verdict's rules run with no process."""

from dataclasses import dataclass, field, replace

from oomedic.config import Config
from oomedic.config.search import Search
from oomedic.diagnosis.lab import Baseline, BudgetSpent, Commit, Inquiry, Thresholds
from oomedic.diagnosis.repair import diagnose
from oomedic.errors import InputError
from oomedic.knobs.knob import Change, Knob, Knobs
from oomedic.logs.finding import Finding
from oomedic.memory.record import Frame, MemoryRecord, Rise, Site
from oomedic.records.job import Job
from oomedic.records.remedy import Applied, Remedy
from oomedic.records.trial import CaseRun, Trial
from oomedic.sizes import MIB
from oomedic.waivers.waiver import Lifted

TEST = "test_a.py::test_it"
EARLIER = "test_a.py::test_earlier"
SIBLING = "test_a.py::test_sibling"
CAPACITY = 1000


def stack(path):
    return (Frame(path=path, line=7, function="f", in_repository=not path.startswith("attn")),)


@dataclass(frozen=True)
class Code:
    """What the test does at one commit, in MiB. As it is, it fits at half its batch."""

    batch: int | None = 64
    weights: int = 300
    per_sample: float = 12
    leak: float = 0
    leak_per_sample: float = 0
    # What the earlier test leaves behind.
    residue: int = 0
    stranded: int = 0
    others: int = 0
    stacks: bool = True
    builds: bool = True
    foreign: bool = False
    # The files that the commit touches, and its parents if it is a merge.
    paths: tuple = ("other.py",)
    parents: tuple = ()


@dataclass
class Script:
    """`commits` are in order, and the last is the job's."""

    commits: dict
    origin: str | None = "last_change"
    # The numbers of the trials that ask for more than any setting can give.
    unlucky: tuple = ()
    # How tests other than the job's end; None if they are deselected.
    endings: dict = field(default_factory=dict)
    waived: tuple = ()
    readers: tuple = ()
    # The cases of the job's test that skip themselves where they do not run out.
    shy: tuple = ()
    marker: bool = True
    may_run: bool = True
    fixes: bool = False
    most_trials: int = 24
    measured_commits: tuple = ()
    trials: list = field(default_factory=list)
    # The first-parent commits of each merged branch, by its tip, after the commit it forked from.
    branches: dict = field(default_factory=dict)

    def repair(self, passes=2, **job):
        job = Job(test=TEST, commit=list(self.commits)[-1], **job)
        thresholds = Thresholds(CAPACITY * MIB, 20 * MIB, 10 * MIB, passes)
        config = Config(search=Search(fixes=self.fixes))
        self.diagnosis, ruling = diagnose(Inquiry(job, config, self, self, thresholds, Remedy()))
        return ruling

    @property
    def purposes(self):
        return [trial.purpose for trial in self.trials]

    def run(self, purpose, remedy, *, commit=None, tests=None, subject=None):
        commit, tests = commit or list(self.commits)[-1], tuple(tests or [TEST])
        code, number = self.commits[commit], len(self.trials) + 1
        if number > self.most_trials:
            raise BudgetSpent(f"its budget of {self.most_trials} trials ran out")
        if not code.builds:
            raise InputError("set-up printed a secret")
        memory = self._memory(code, remedy, tests, number)
        outcome = "oom" if memory.requested_bytes else "passed"
        outcome = "skipped" if remedy.too_small_bytes else outcome
        others = [(test, self.endings.get(test, "passed")) for test in tests[:-1]]
        shy = [(f"{TEST}[{name}]", "oom" if outcome == "oom" else "skipped") for name in self.shy]
        figures = {"requested_bytes": memory.requested_bytes, "free_bytes": memory.free_bytes}
        finding = Finding(kind="device", line=1, rule="", message="", **figures)
        self.trials.append(
            Trial(
                number=number,
                purpose=purpose,
                commit=commit,
                tests=tests,
                remedy=remedy,
                settings=remedy.settings,
                outcome=outcome,
                seconds=1,
                memory=memory,
                finding=finding if outcome == "oom" else None,
                safe=outcome == "passed" and memory.has_headroom(20 * MIB),
                cases=tuple(
                    CaseRun(test=test, outcome=ending)
                    for test, ending in (*others, *shy, (TEST, outcome))
                    if ending
                ),
            )
        )
        return self.trials[-1]

    def _memory(self, code, remedy, tests, number):
        batch = remedy.settings.get("batch_size", code.batch or 64)
        stranded = 0 if remedy.expandable_segments else code.stranded
        wanted = {
            "fixture.py": code.residue * (EARLIER in tests),
            "weights.py": code.weights,
            "cache.py": code.leak + code.leak_per_sample * batch,
            "attnlib.py": code.per_sample * batch,
            "dice.py": 2 * CAPACITY * (number in self.unlucky),
        }
        sites, used, refusal = {}, code.others + stranded, {}
        for path, size in wanted.items():
            if used + size > CAPACITY:
                refusal = {
                    "requested_bytes": round(size * MIB),
                    "free_bytes": round((CAPACITY - used) * MIB),
                    "stranded_bytes": stranded * MIB,
                    "refused_stack": stack(path),
                }
                break
            sites[path], used = round(size * MIB), used + size
        grown = sites.get("cache.py", 0)
        rise = Rise(
            stack=stack("cache.py"), shape="growing", steps=30, before_bytes=0, after_bytes=grown
        )
        return MemoryRecord(
            meter="gpu",
            capacity_bytes=CAPACITY * MIB,
            peak_bytes=round(used * MIB),
            others_bytes=code.others * MIB,
            sites=tuple(Site(stack=stack(p), peak_bytes=n) for p, n in sites.items() if n),
            rises=((rise,) if grown else ()) if code.stacks else None,
            foreign_code=("lab",) if code.foreign else (),
            **refusal,
        )

    def edit(self, remedy):
        if remedy.too_small_bytes and not self.marker:
            raise InputError("the repository has no marker")
        changes = [
            Change(name=name, old=64, new=new, path="test_a.py", line=1, readers=self.readers)
            for name, new in remedy.settings.items()
        ]
        return Applied(changes=tuple(changes), waivers=Lifted())

    def knobs(self, remedy, commit=None, subject=None):
        batch = self.commits[commit or list(self.commits)[-1]].batch
        value = remedy.settings.get("batch_size", batch)
        knob = Knob(name="batch_size", role="batch", value=value, path="test_a.py", line=1)
        return Knobs(engine="pytorch", knobs=(knob,) if batch else ())

    def has_test(self, test, commit=None):
        return True

    def baselines(self):
        if self.origin is None:
            raise InputError("the clone is shallow")
        commit = "green" if "green" in self.commits else next(iter(self.commits))
        return [Baseline(commit, self.origin, self.may_run)]

    def older_baseline(self, baseline):
        first = next(iter(self.commits))
        return Baseline(first, "earlier_change") if first != baseline.commit else None

    def test_at(self, commit, test):
        return test

    def is_waived(self, test):
        return test in self.waived

    def same_code(self, older, newer):
        return older == newer

    def commits_between(self, older, newer):
        aside = {sha for branch in self.branches.values() for sha in branch[1:]}
        line = self.branches.get(newer) or [sha for sha in self.commits if sha not in aside]
        return [
            Commit(sha, f"Make {sha}", self.commits[sha].paths, self.commits[sha].parents or ("",))
            for sha in line[line.index(older) + 1 : line.index(newer) + 1]
        ]

    def branch_start(self, merge, good):
        return self.branches[merge.parents[1]][0]


def script(before=None, **tip):
    """Two commits: the baseline, and a tip that differs from it by `tip`."""
    before = before or Code()
    return Script({"base": before, "tip": replace(before, **tip)})

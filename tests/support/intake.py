"""A watched repository on the stand-in, and a service that triages it in the test's process."""

from contextlib import contextmanager
from datetime import timedelta

from fastapi.testclient import TestClient

from oomedic.records.job import Job
from oomedic.records.nodeid import NodeId
from oomedic.records.remedy import Remedy
from oomedic.records.result import CURES, Result, Verification
from oomedic.records.trial import Trial
from oomedic.remedies import apply_remedy
from oomedic.tree import Tree
from oomedic_service.queue.work import enqueue
from oomedic_service.store.columns import now
from oomedic_service.store.models import (
    Bug,
    Delivery,
    Event,
    Investigation,
    InvestigationState,
    RunnerRow,
    Work,
)
from oomedic_service.web import create_app
from oomedic_worker.investigation.checkout import checked_out
from support.draining import drain
from support.github import commit_files, standin
from support.rows import rows
from support.stacks import REPOSITORY, WEBHOOK_SECRET, fields, open_context

TEST = "test_models.py::test_decode"
OTHER_TEST = "test_models.py::test_prefill"
CONFIG = '[[knobs]]\nname = "fraction"\nrole = "fraction"\n[tests]\nroot = "tests"\n'
TESTS = "def test_decode():\n    serve(fraction=0.95)\n\n\ndef test_prefill():\n    pass\n"
PLATFORMS = """
[[platforms]]
name = "H100"
labels = ["h100"]
[[platforms]]
name = "B200"
labels = ["b200"]
"""
FILES = {
    ".oomedic.toml": CONFIG,
    "tests/test_models.py": TESTS,
}
OOM = (
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
    " GPU 0 has a total capacity of 79.11 GiB of which 1.25 GiB is free."
)
# The rest is for runners, or writes pull requests.
KINDS = (
    *("triage", "conclude", "advance", "reply", "replan", "match_runners", "rerun_waiver"),
    *("reconcile", "reconcile_app", "reconcile_ci", "reconcile_repository"),
)


def failure_log(*tests, error=OOM):
    tests = tests or (TEST,)
    lines = [f"{' test session starts ':=^80}", *(f"{test} FAILED" for test in tests)]
    lines.append(f"{' FAILURES ':=^80}")
    for test in tests:
        lines += [f"_____ {test.partition('::')[2]} _____", f"E   {error}"]
    lines.append(f"{' short test summary info ':=^80}")
    lines += [f"FAILED {test} - {error[:40]}..." for test in tests]
    return "\n".join([*lines, f"{f' {len(tests)} failed in 3.21s ':=^80}", ""])


def excuse_lost_origin(hub):
    """GitHub's description gives every run an origin. A test that took one away is no fault."""
    hub.exchanges[:] = [it for it in hub.exchanges if "/actions/runs" not in it.path]


@contextmanager
def watching(folder, *, app=False, source=None, **settings):
    with standin(folder) as hub:
        repo = hub.add_repository(REPOSITORY, source or commit_files(folder / "source", FILES))
        with open_context(folder / "home", **fields(hub.environment(app)), **settings) as context:
            yield Watch(hub, repo, context)


class Watch:
    def __init__(self, hub, repo, context):
        self.hub, self.repo, self.context = hub, repo, context
        self.client = TestClient(create_app(context))
        hub.on_delivery = self.deliver

    def deliver(self, delivery, **headers):
        headers = {
            name.lower(): v for name, v in delivery.headers(WEBHOOK_SECRET).items()
        } | headers
        answer = self.client.post("/webhooks/github", content=delivery.body, headers=headers)
        return answer.status_code

    def settle(self, *more, **options):
        return drain(self.context, (*KINDS, *more), **options)

    def run(self, kind, *more):
        """Does recurring work now."""
        with self.context.transaction() as session:
            enqueue(session, kind)
        self.settle(kind, *more)

    def configure(self, text):
        self.repo.push({".oomedic.toml": CONFIG + text})
        self.settle()

    def fail(self, *tests, **job):
        """A job runs out of memory. Returns its delivery, triaged."""
        self.repo.finish_job(failure_log(*tests), **job)
        return self.last()

    def say(self, number, text, author="maintainer"):
        """Returns the bot's reply, or None."""
        before = len(self.replies(number))
        self.repo.comment(number, text, author)
        self.settle()
        return next(iter(self.replies(number)[before:]), None)

    def replies(self, number):
        return [it.body for it in self.repo.issue(number).comments if "<!-- oomedic:" in it.body]

    def last(self):
        """The delivery that came last, triaged. The bot's own comments make more after it."""
        newest = self.rows(Delivery)[-1]
        self.settle()
        return self.rows(Delivery, id=newest.id)[0]

    def propose(self, files=None, *, fork=False, branch="change", **pull):
        source = self.repo.fork("outsider") if fork else self.repo
        source.push(files or {"notes.txt": branch}, branch=branch)
        author = "outsider" if fork else "colleague"
        return self.repo.open_pull(branch, author=author, fork=source if fork else None, **pull)

    def rows(self, table, **where):
        return rows(self.context, table, **where)

    def bug(self, test=TEST):
        [bug] = self.rows(Bug, test=test)
        return bug

    def history(self):
        return [event.kind for event in self.rows(Event)]

    def queued(self):
        return self.rows(Investigation, state=InvestigationState.QUEUED)

    def asked(self, kind):
        return self.rows(Work, kind=kind)

    def act(self, action, *arguments):
        with self.context.transaction() as session:
            action(session, session.get(Bug, self.bug().id), "maintainer", *arguments)

    def runner(self, *tags, alive=True):
        with self.context.transaction() as session:
            name = "-".join(tags)
            row = session.query(RunnerRow).filter_by(name=name).first() or RunnerRow(name=name)
            row.tags, row.alive_until = list(tags), now() + timedelta(hours=1 if alive else -1)
            session.add(row)

    def end(self, verdict, *, outcome="oom", hours=0.0, remedy=None, **settings):
        """Stores what a runner would for the one queued investigation. No verdict: it failed."""
        [queued] = self.queued()
        with self.context.transaction() as session:
            row = session.get(Investigation, queued.id)
            row.started_at = row.finished_at = now()
            row.verdict, row.gpu_seconds = verdict, hours * 3600
            row.state = InvestigationState.DONE if verdict else InvestigationState.FAILED
            if verdict:
                remedy = remedy or (Remedy(settings=settings) if settings else None)
                row.result = _result(self.repo, row, outcome, remedy).model_dump(mode="json")
            else:
                row.error = "the disk is full"
            enqueue(session, "conclude", row.id)
        self.settle()
        return queued

    def publish(self):
        """Lets the service publish what has ended. Returns the newest pull request."""
        self.settle("publish")
        return self.repo.pulls[-1]


def _result(repo, row, outcome, remedy):
    job = Job.model_validate(row.job)
    commit = repo.git("rev-parse", job.commit) if row.pr_number is None else job.commit
    trial = Trial(
        number=1, purpose="reproduce", commit=commit, tests=(job.test,), outcome=outcome, seconds=1
    )
    common = {"test": job.test, "commit": commit, "platform": row.platform, "trials": (trial,)}
    common |= {"meter": "host", "devices": (), "reason": "As the test says."}
    if row.kind == "verify":
        return Verification(judgement=row.verdict, base=job.base, **common)
    result = Result(verdict=row.verdict, remedy=remedy, failing_trial=1, **common)
    if remedy is None or remedy.too_small_bytes or row.pr_number:
        return result
    with checked_out(repo.bare.path, commit) as checkout:
        tree = Tree(checkout)
        applied = apply_remedy(remedy, tree, job.config, NodeId.parse(job.test))
        patch = tree.diff().decode()
    kind = "ready" if row.verdict in CURES else "draft"
    return result.model_copy(update={"pull_request": kind, "patch": patch, **dict(applied)})

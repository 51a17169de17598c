"""Plays a repository's life at random, and checks after each step that the bug's state is true."""

import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from oomedic_service.bugs import actions
from support.intake import Watch
from support.life import living
from support.stacks import fields, open_context


class BugLife(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.stack = ExitStack()
        self.folder = Path(self.stack.enter_context(tempfile.TemporaryDirectory()))
        self.life = self.stack.enter_context(living(self.folder))
        self.repo = self.life.repo
        self.first = self.repo.tip()

    def teardown(self):
        self.stack.close()

    def open_pulls(self):
        return [pull for pull in self.repo.pulls if pull.state == "open"]

    def buttons(self):
        with self.life.watch.context.session() as session:
            return actions.available(session, self.life.bug)

    def pushed(self):
        """CI runs on each push."""
        if not (self.life.passes() or self.life.is_waived()):
            self.life.watch.fail()
        self.life.settle()

    @initialize(investigated=st.booleans())
    def start(self, investigated):
        self.pushed()
        if investigated:
            self.life.run_trials()

    @precondition(lambda self: self.life.watch.queued())
    @rule()
    def run_trials(self):
        self.life.run_trials()

    @precondition(lambda self: any(pull.merge_sha for pull in self.open_pulls()))
    @rule(just_after_a_waiver=st.booleans())
    def merge(self, just_after_a_waiver):
        [pull] = self.open_pulls()
        if just_after_a_waiver and not self.life.is_waived():
            self.life.waive()
        self.repo.merge(pull.number)
        self.pushed()

    @precondition(lambda self: self.open_pulls())
    @rule()
    def close(self):
        self.repo.close(self.open_pulls()[0].number)
        self.life.settle()

    @rule()
    def waive_or_unwaive(self):
        self.life.unwaive() if self.life.is_waived() else self.life.waive()
        self.pushed()

    @rule()
    def tune_or_break(self):
        self.life.set_fraction(0.9 if self.life.passes() else 0.7)
        self.pushed()

    @precondition(lambda self: self.repo.tip() != self.first)
    @rule()
    def force_push(self):
        self.repo.move("main", self.repo.git("rev-parse", "main^"))
        self.pushed()

    @precondition(lambda self: self.buttons())
    @rule(choice=st.integers(0, 5))
    def press(self, choice):
        buttons = self.buttons()
        self.life.watch.act(getattr(actions, buttons[choice % len(buttons)]))
        self.life.settle()

    @rule()
    def restart(self):
        hub = self.life.watch.hub
        self.life.watch.context.close()
        opened = open_context(self.folder / "home", **fields(hub.environment()))
        self.life.watch = Watch(hub, self.repo, self.stack.enter_context(opened))
        for recurring in ("refresh_all", "match_runners"):
            self.life.watch.run(recurring)
        self.life.settle()

    @invariant()
    def the_state_agrees_with_the_repository(self):
        life, bug, pulls = self.life, self.life.bug, self.open_pulls()
        assert len(pulls) <= 1 and (bug.pr_state == "open") == bool(pulls)
        if bug.state == "fixed":
            assert life.passes() and not life.is_waived() and not pulls
        elif bug.state in ("waiting", "running"):
            assert life.watch.queued(), bug.waiting_for
        elif bug.state == "in_review" and not (bug.held or life.watch.queued()):
            merged = pulls[0].merge_sha
            assert merged and life.passes(merged) and not life.is_waived(merged)
        elif bug.step == "waived":
            assert life.is_waived()
        at_rest = bug.state != "ignored" and not (bug.held or life.watch.queued())
        if at_rest and life.passes() and not life.is_waived():
            assert bug.state in ("fixed", "passing"), bug.waiting_for
        if at_rest and not life.passes() and not life.is_waived():
            assert bug.state == "in_review", bug.waiting_for


def test_the_state_is_true_after_every_step():
    """OOMEDIC_TEST_LIVES plays more of them."""
    lives = int(os.environ.get("OOMEDIC_TEST_LIVES", "3"))
    quick = settings(
        derandomize=True,
        deadline=None,
        max_examples=lives,
        stateful_step_count=15,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(BugLife, settings=quick)

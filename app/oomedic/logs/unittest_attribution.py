"""Gives the OOMs in a unittest run's live output to the tests that they failed."""

from oomedic.logs.hit import Hit
from oomedic.logs.progress import Step
from oomedic.logs.session import Case, Session
from oomedic.logs.unittest_lines import MAIN

_UNTOLD = "the run does not show which test or class was running"
_SURVIVED = "the test that was running passed"


def place_live_hits(session: Session) -> None:
    """Moves each stray hit to its test, drops it if all went well, or marks it as in doubt."""
    progress = session.progress
    # An excerpt may show no mark at all.
    if progress.named_any or progress.endings:
        run = _Run(session)
        session.stray = [hit for hit in session.stray if not run.place(hit)]


def name_script(session: Session) -> None:
    """Puts the file's path where unittest printed `__main__`."""
    if script := session.progress.script:
        for case in session.cases.values():
            case.name = case.name.replace(MAIN, script, 1)
            case.after = case.after.replace(f"{MAIN}::", f"{script}::")
        session.cases = {case.name: case for case in session.cases.values()}


class _Run:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._progress = session.progress
        self._failed = {_name(case.name): case for case in session.cases.values() if case.failed}

    def place(self, hit: Hit) -> bool:
        """Returns whether the hit is settled."""
        if not (step := hit.step):
            hit.doubt = _UNTOLD
            return False
        owner = self._failed_in(step, hit.line)
        set_up_survived = step.following and not (step.ending or step.test)
        went_on = step.ending == "." or set_up_survived
        if not owner and went_on and step.following:
            following = self._failed_in(step.following, hit.line)
            if not following and self._progress.saw_every_ending:
                return True
            # A shared server may die as one test passes, and refuse the next one's connection.
            owner = following if following and following.lost_server else None
        if not (owner or went_on or self._progress.saw_every_failure):
            owner = self._sole_victim(step)
        if owner:
            owner.failed = True
            owner.take(hit)
        else:
            hit.doubt = _SURVIVED if step.ending == "." else _UNTOLD
        return owner is not None

    def _failed_in(self, step: Step, line: int) -> Case | None:
        """Returns the test that failed in this step, if the log shows it."""
        progress, letter = self._progress, step.ending or ""
        if not progress.has_report:
            # The run hung or was killed. What had no end was still running.
            running = step is progress.current and progress.passes is None
            failed = running or letter in progress.reported
            return self._session.case(step.test, line) if step.test and failed else None
        named = self._failed.get(_name(step.test))
        if letter in progress.reported and progress.saw_every_failure:
            listed = self._failed.get(_name(progress.reported[letter][step.ordinal]))
            # A pass that went unseen would put an earlier test's output in this step.
            certain = listed is named or progress.saw_every_ending
            return listed if listed and (certain or _lost(listed)) else None
        return named if letter or not self._a_set_up_failed_after(step) else None

    def _a_set_up_failed_after(self, step: Step) -> bool:
        """Classes run in the order of their names, and only a letter parts a test from the next."""
        own = _class_of(_name(step.test))
        later = _class_of(_name(step.following.test if step.following else None))
        classes = (name for name in self._failed if "::" not in name)
        return any(name > own and (not later or name < later) for name in classes)

    def _sole_victim(self, step: Step) -> Case | None:
        """The tests of one class share a server, and the first to lose it tells of it."""
        victims = {name: case for name, case in self._failed.items() if _lost(case)}
        # A test that failed on its score may have lost the server first.
        classes = {_class_of(name) for name in victims}
        rivals = [name for name in self._failed if _class_of(name) in classes]
        first = min(rivals, default="")
        alone = len(classes) == 1 and _name(step.test) not in self._failed
        return victims.get(first) if alone else None


def _lost(case: Case) -> bool:
    return case.lost_server or case.lost_process


def _name(test: str | None) -> str:
    """SGLang's mark of a test's start names no module."""
    return (test or "").partition("::")[2]


def _class_of(name: str) -> str:
    return name.partition("::")[0]

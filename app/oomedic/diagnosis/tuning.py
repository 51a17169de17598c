"""Drives the search with real trials, and confirms what it finds."""

import re
from dataclasses import replace

from oomedic.diagnosis.lab import Lab, Thresholds
from oomedic.diagnosis.outcomes import ran_out
from oomedic.errors import InputError
from oomedic.knobs.knob import Knob
from oomedic.records.remedy import Remedy
from oomedic.records.trial import Trial
from oomedic.search import Answer, Reading, Readings, Settings, search

# Trials of the job's own commit, with nothing but knobs changed.
OWN_PURPOSES = ("reproduce", "search", "confirm")


class ComesAndGoes(Exception):
    """One remedy had room to spare in one run and ran out of memory in another."""

    def __init__(self, remedy: Remedy, runs: list[Trial]) -> None:
        self.remedy, self.runs = remedy, runs


class _Unusable(Exception):
    """A knob was dropped, and the search must begin again."""


def confirm(lab: Lab, remedy: Remedy, safe: Trial, passes: int) -> Trial | None:
    """Runs a remedy that was safe `passes` more times. Returns the first trial that is not."""
    runs = [safe]
    for _ in range(passes):
        runs.append(lab.run("confirm", remedy))
        if ran_out(runs[-1]):
            raise ComesAndGoes(remedy, runs)
        if not runs[-1].safe:
            return runs[-1]
    return None


class Tuning:
    """`base` lifts the waivers; its settings, if any, are where the search starts."""

    def __init__(
        self, lab: Lab, base: Remedy, failing: Trial, thresholds: Thresholds, more_passes: int
    ) -> None:
        self._lab = lab
        self._base = base
        self._more_passes = more_passes
        self._readings = Readings(self._attempt, thresholds.capacity, thresholds.headroom)
        if not base.settings:
            self._readings.note({}, self._read(failing))
        self.knobs = [
            _as_run(knob, failing) for knob in lab.knobs(base).knobs if _is_relevant(knob, failing)
        ]
        # The knobs that turned out not to work for this test, each with the reason.
        self.uneditable: dict[str, str] = {}
        self.rejected: dict[str, str] = {}
        # The latest setting that was safe and has not failed since, with its trial.
        self.safe: tuple[Remedy, Trial] | None = None

    def run(self) -> tuple[Answer, Trial | None]:
        """Returns the answer and the last trial of its settings."""
        while True:
            try:
                answer = search(self.knobs, self._readings)
            except _Unusable:
                dropped = {*self.uneditable, *self.rejected}
                self.knobs = [knob for knob in self.knobs if knob.name not in dropped]
                continue
            if answer.status == "no_fit":
                return answer, None
            remedy = self.remedy(answer.settings)
            trial = self._last_trial(remedy)
            if answer.status == "blocked" or trial is None:
                return answer, trial
            self.safe = remedy, trial
            unsafe = confirm(self._lab, remedy, trial, self._more_passes)
            if unsafe is None:
                return answer, trial
            self.safe = None
            self._readings.note(answer.settings, self._read(unsafe))

    def remedy(self, settings: Settings) -> Remedy:
        return self._base.model_copy(update={"settings": {**self._base.settings, **settings}})

    def _last_trial(self, remedy: Remedy) -> Trial | None:
        own = [trial for trial in self._lab.trials if trial.purpose in OWN_PURPOSES]
        return next((trial for trial in reversed(own) if remedy.changes_like(trial.remedy)), None)

    def _attempt(self, settings: Settings) -> Reading:
        remedy = self.remedy(settings)
        try:
            self._lab.edit(remedy)
        except InputError as error:
            self.uneditable[self._at_fault(settings, error)] = str(error)
            raise _Unusable from None
        trial = self._lab.run("search", remedy)
        if trial.outcome in ("failed", "error"):
            # The catalogue can be ahead of, or behind, the engine that the test really uses.
            for knob in self.knobs:
                if knob.path is None and knob.name in settings and _names(trial.reason, knob):
                    self.rejected[knob.name] = f"the engine rejected it in trial {trial.number}"
                    raise _Unusable
        if trial.safe and self.safe is None:
            self.safe = remedy, trial
        return self._read(trial)

    def _read(self, trial: Trial) -> Reading:
        """The lab alone says what is safe, and may ask for more than the plain margin."""
        reading = Reading.of(trial)
        if self._readings.is_safe(reading) and not trial.safe:
            return replace(reading, headroom=self._readings.margin - 1, sizes_itself=False)
        return reading

    def _at_fault(self, settings: Settings, error: InputError) -> str:
        for name, value in settings.items():
            try:
                self._lab.edit(self.remedy({name: value}))
            except InputError:
                return name
        if not settings:
            raise error
        return list(settings)[-1]


def _as_run(knob: Knob, failing: Trial) -> Knob:
    """Defaults vary by version and device, so the engine's own word outranks the catalogue's."""
    echoed = Reading.of(failing).echoed.get(knob.name)
    # A computed fraction stays unknown, which tells the search to pin it.
    computed = knob.role == "fraction" and knob.value is None
    if knob.path is not None or echoed is None or computed:
        return knob
    return knob.model_copy(update={"value": round(echoed, 4)})


def _is_relevant(knob: Knob, failing: Trial) -> bool:
    if knob.hint is None or knob.path is not None or knob.declared:
        return True
    words = [failing.reason]
    if failing.finding:
        words += [failing.finding.rule, failing.finding.message, failing.finding.excerpt]
    if failing.memory:
        words += [frame.path for site in failing.memory.sites for frame in site.stack]
    return re.search(knob.hint, "\n".join(words), re.IGNORECASE) is not None


def _names(reason: str, knob: Knob) -> bool:
    """Whether an error says that the knob, as an argument or as a flag, is not known."""
    spellings = "|".join(re.escape(part).replace("_", "[-_]") for part in knob.name.split("."))
    unknown = r"unexpected keyword|unrecognized|no such option|not permitted|invalid argument"
    return bool(re.search(spellings, reason) and re.search(unknown, reason, re.IGNORECASE))

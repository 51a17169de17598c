"""The fragmentation check: was the memory there, but stranded in the allocator?"""

from oomedic.diagnosis.lab import Lab, tell
from oomedic.diagnosis.tuning import confirm
from oomedic.errors import InputError
from oomedic.records.remedy import EXPANDABLE_SEGMENTS, Remedy
from oomedic.records.result import Check, CheckState
from oomedic.records.trial import Trial
from oomedic.search import Reading
from oomedic.sizes import format_size


def check_fragmentation(
    lab: Lab, base: Remedy, failing: Trial, more_passes: int
) -> tuple[Check, tuple[Remedy, Trial] | None]:
    """Also returns the remedy and its trial, if the allocator's setting is the cure."""

    def check(state: CheckState, detail: str, *trials: Trial) -> Check:
        numbers = tuple(trial.number for trial in (failing, *trials))
        return Check(name="fragmentation", state=state, detail=detail, trials=numbers)

    if failing.outcome != "oom":
        return check("excluded", "No allocation was refused."), None
    requested = Reading.of(failing).requested
    known = [
        source.stranded_bytes
        for source in (failing.memory, failing.finding)
        if source and source.stranded_bytes is not None
    ]
    if not known or requested is None:
        detail = "Neither the meter nor the error gives both the request and the stranded bytes."
        return check("not_checked", detail), None
    figures = f"{format_size(max(known))} was stranded, for a request of {format_size(requested)}"
    if max(known) < requested:
        return check("excluded", f"Only {figures}."), None
    remedy = base.model_copy(update={"expandable_segments": True})
    try:
        trial = lab.run("allocator", remedy)
    except InputError as error:
        return check("not_checked", f"{figures}, but the allocator cannot be set: {error}."), None
    unsafe = confirm(lab, remedy, more_passes) if trial.safe else trial
    if unsafe is None:
        detail = f"{figures}, and with {EXPANDABLE_SEGMENTS} the test passes at its own settings."
        return check("found", detail, trial), (remedy, trial)
    ending = "passed without enough headroom" if unsafe.outcome == "passed" else tell(unsafe)
    state: CheckState = "excluded" if unsafe.outcome in ("passed", "oom") else "not_checked"
    detail = f"{figures}, but with {EXPANDABLE_SEGMENTS} the test {ending}."
    return check(state, detail, unsafe), None

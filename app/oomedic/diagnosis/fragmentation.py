"""The fragmentation check: was the memory there, but stranded in the allocator?"""

from oomedic.diagnosis.lab import Lab, tell
from oomedic.diagnosis.tuning import confirm
from oomedic.errors import InputError
from oomedic.records.remedy import EXPANDABLE_SEGMENTS, Remedy
from oomedic.records.result import Check, CheckState
from oomedic.records.trial import Trial
from oomedic.sizes import format_size


def check_stranded(failing: Trial) -> Check:
    """Found if stranded and free bytes together cover the request that was refused."""

    def check(state: CheckState, detail: str) -> Check:
        return Check(name="fragmentation", state=state, detail=detail, trials=(failing.number,))

    if failing.outcome != "oom":
        return check("excluded", "No allocation was refused.")
    # The meter's figures are exact, and the error's are rounded.
    sources = [source for source in (failing.memory, failing.finding) if source]
    requested = next((s.requested_bytes for s in sources if s.requested_bytes), None)
    stranded = next((s.stranded_bytes for s in sources if s.stranded_bytes is not None), None)
    free = next((s.free_bytes for s in sources if s.free_bytes is not None), 0)
    if requested is None or stranded is None:
        detail = "Neither the meter nor the error gives both the request and the stranded bytes."
        return check("not_checked", detail)
    figures = (
        f"{format_size(stranded)} was stranded and {format_size(free)} free, "
        f"for a request of {format_size(requested)}."
    )
    if stranded and stranded + free >= requested:
        return check("found", figures)
    return check("excluded", f"Only {figures}")


def check_fragmentation(
    lab: Lab, base: Remedy, failing: Trial, more_passes: int
) -> tuple[Check, tuple[Remedy, Trial] | None]:
    """Also returns the remedy and its trial, if the allocator's setting is the cure."""

    def check(state: CheckState, detail: str, *trials: Trial) -> Check:
        numbers = tuple(trial.number for trial in (failing, *trials))
        return Check(name="fragmentation", state=state, detail=detail, trials=numbers)

    stranded = check_stranded(failing)
    if stranded.state != "found":
        return stranded, None
    figures = stranded.detail.removesuffix(".")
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

"""The fragmentation check: was the memory there, but stranded in the allocator?"""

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

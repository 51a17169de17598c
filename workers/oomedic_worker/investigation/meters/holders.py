"""Reads what the probe found to hold the memory when a process ran out."""

from oomedic.memory.record import Holder
from oomedic_worker.investigation.meters.meter import Run
from oomedic_worker.investigation.meters.stacks import Stacks


def read_holders(run: Run) -> tuple[Holder, ...]:
    """Returns those of the process that held most. A client may repeat its server's error."""
    looks = [
        entry["holders"]
        for journal in run.journals
        for entry in journal.all("holders")
        if run.out_of_memory and entry["time"] >= run.since
    ]
    fullest = max(looks, key=lambda look: sum(each["held_bytes"] for each in look), default=())
    stacks = Stacks(run.checkout)

    def place(file: str, line: int) -> str | None:
        path, in_repository = stacks.place(file) or ("", False)
        return f"{path}:{line}" if in_repository else None

    return tuple(
        Holder.model_validate({**each, "place": each["place"] and place(*each["place"])})
        for each in fullest
    )

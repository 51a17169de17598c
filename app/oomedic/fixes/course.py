"""The order in which fixes are tried, and in which the guilty commit is looked for."""

from collections.abc import Callable

from oomedic.diagnosis.bisection import Guilt, Worsening, bisect, likeliest_commit
from oomedic.diagnosis.lab import BudgetSpent, Inquiry
from oomedic.errors import InputError
from oomedic.fixes.edit import propose_edits
from oomedic.fixes.proof import Prover
from oomedic.fixes.revert import Revert
from oomedic.fixes.teardown import propose_teardowns
from oomedic.records.remedy import Diff

# Each costs a run, and the later ones are the less likely.
_MOST_OF_A_KIND = 3


def find_guilt(inquiry: Inquiry, worsening: Worsening, prover: Prover | None) -> Guilt:
    """Reverts the likeliest commit before it bisects: one pass both names and mends it."""
    if prover and prover.defect.kind != "residue":
        likeliest = likeliest_commit(inquiry, worsening)
        if likeliest and Revert(prover, likeliest).try_likeliest():
            return Guilt(likeliest)
    return bisect(inquiry, worsening)


def try_own_fixes(prover: Prover, guilt: Guilt) -> None:
    """Stops at the first that holds, which the prover then has."""
    if guilt.commit and guilt.commit.parents and Revert(prover, guilt.commit).try_fully():
        return
    for propose in (propose_teardowns, propose_edits):
        for diff in propose(prover.defect, prover.inquiry.target())[:_MOST_OF_A_KIND]:
            if prover.proved or prover.holds(diff):
                return


def try_fixer(prover: Prover, ask: Callable[[], bytes | None]) -> None:
    """Tries the diff that `ask` gets from the runner's fixer, by the same rules as any other."""
    summary = "the change that the runner's fixer wrote"
    may_undo = "Nothing but this test has checked what else it changes."
    try:
        patch = (ask() or b"").decode()
        prover.holds(Diff(origin="fixer", patch=patch, summary=summary, may_undo=may_undo))
    except UnicodeDecodeError:
        prover.note("fixer", summary, "refused: its diff is not UTF-8")
    except (InputError, BudgetSpent) as error:
        prover.note("fixer", summary, str(error))

"""Finds what keeps a test from running, and lifts it."""

from oomedic.waivers.entry import rerun_id, runnable_id
from oomedic.waivers.lift import lift_for_trial, lift_waivers, list_waivers
from oomedic.waivers.waiver_file import require_waiver_files, waiver_files

__all__ = [
    "lift_for_trial",
    "lift_waivers",
    "list_waivers",
    "require_waiver_files",
    "rerun_id",
    "runnable_id",
    "waiver_files",
]

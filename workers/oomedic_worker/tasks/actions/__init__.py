"""Runners that are GitHub Actions jobs: one dispatched workflow runs a whole investigation."""

from oomedic_worker.tasks.actions.following import follow_run

__all__ = ["follow_run"]

"""Looks for a change with which a test passes at its own settings, and proves it by trials.

`revert`, `teardown` and `edit` propose; `rules` refuses what would only hide the defect; `proof`
runs the rest; and `course` orders them, cheapest first.
"""

"""Reads and edits the skips that are written in tests' source. `waivers` decides which count."""

from oomedic.knobs.skips._editing import remove_skip, replace_skip
from oomedic.knobs.skips._reading import skips_of, skips_under, tests_of_file
from oomedic.knobs.skips._skip import Skip

__all__ = ["Skip", "remove_skip", "replace_skip", "skips_of", "skips_under", "tests_of_file"]

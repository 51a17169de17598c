"""Reads and edits the skips that are written in tests' source. `waivers` decides which count."""

from oomedic.knobs.skips._editing import with_stand_in, without_skip
from oomedic.knobs.skips._reading import skips_of, skips_under, tests_of_file
from oomedic.knobs.skips._skip import Skip

__all__ = ["Skip", "skips_of", "skips_under", "tests_of_file", "with_stand_in", "without_skip"]

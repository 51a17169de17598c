"""Writes a report's first screen for a terminal."""

from oomedic.records.result import Result, Verification
from oomedic.redaction import one_line
from oomedic.report.document import Bullets, Paragraph, plain
from oomedic.report.links import Links
from oomedic.report.opening import opening
from oomedic.report.stacks import Stacks


def render_text(result: Result | Verification) -> str:
    lines = []
    for block in opening(Stacks(result, Links()), ()):
        if isinstance(block, Bullets):
            lines += [f"- {one_line(plain(item))}" for item in block.items]
        elif isinstance(block, Paragraph):
            lines.append(one_line(plain(block.line)))
    return "\n".join(lines)

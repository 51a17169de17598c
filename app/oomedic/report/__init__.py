"""The evidence of an investigation, written for the reviewer who asks what took the memory."""

from oomedic.report.breakdown import compared_trials
from oomedic.report.files import SNAPSHOT_FILE, render_files
from oomedic.report.links import Links
from oomedic.report.markdown import render_markdown, render_verification
from oomedic.report.markup import code, escape, fence, link
from oomedic.report.page import render_html
from oomedic.report.text import render_text
from oomedic.report.titles import headline, summary

__all__ = [
    "SNAPSHOT_FILE",
    "Links",
    "code",
    "compared_trials",
    "escape",
    "fence",
    "headline",
    "link",
    "render_files",
    "render_html",
    "render_markdown",
    "render_text",
    "render_verification",
    "summary",
]

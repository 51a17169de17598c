"""The reports in a result folder."""

from oomedic.memory.snapshot_export import snapshot_of
from oomedic.records.result import HTML_FILE, MARKDOWN_FILE, Result, Verification
from oomedic.redaction import one_line
from oomedic.report.breakdown import compared_trials
from oomedic.report.links import Links
from oomedic.report.markdown import render_markdown, render_verification
from oomedic.report.page import render_html

SNAPSHOT_FILE = "snapshot.pickle"


def render_files(result: Result | Verification) -> dict[str, bytes]:
    """By file name. The snapshot is of the first compared trial that has stacks, if any has."""
    files = {}
    trials = compared_trials(result).values()
    records = (trial.memory for trial in trials)
    if record := next((record for record in records if record and record.sites), None):
        files[SNAPSHOT_FILE] = snapshot_of(record, clean=one_line)
    raw = [f"{trial.folder}/{name}" for trial in trials for name in trial.files.values()]
    beside = {name: name for name in (*files, *raw)}
    files[HTML_FILE] = render_html(result, Links(evidence=beside)).encode()
    links = Links(evidence={HTML_FILE: HTML_FILE, **beside})
    if isinstance(result, Result):
        text = render_markdown([result], links)
    else:
        text = render_verification(result, links)
    return {MARKDOWN_FILE: text.encode(), **files}

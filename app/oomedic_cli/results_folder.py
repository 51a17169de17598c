"""Where a local command's result goes without `--out`: one folder a test, command and platform."""

import hashlib
import re
from pathlib import Path

from oomedic.errors import InputError
from oomedic.records.job import Job

RESULTS = ".oomedic"
_LONGEST_NAME = 80


def default_folder(checkout: Path, job: Job) -> Path:
    results = checkout / RESULTS
    try:
        results.mkdir(exist_ok=True)
        if not (results / ".gitignore").exists():
            (results / ".gitignore").write_text("# oomedic's results\n*\n")
    except OSError as error:
        raise InputError(f"cannot write to {results}: {error.strerror}; give --out") from None
    words = re.findall(r"\w+", f"{job.test.rpartition('::')[2]} {job.platform or ''}", re.ASCII)
    # Ids that differ only in their file, punctuation or letter case must not share a folder.
    digest = hashlib.sha256(repr((job.test, job.platform)).encode()).hexdigest()[:8]
    return results / job.kind / f"{'-'.join(words)[:_LONGEST_NAME]}-{digest}"

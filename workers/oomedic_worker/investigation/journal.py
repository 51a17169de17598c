"""The journal in a result folder: each finished trial, so that a restart repeats at most one.

A diagnosis is a function of its trials. Run again, it asks for the same trials in the same order,
and the journal answers for as long as the questions match.
"""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pydantic import ValidationError

from oomedic.errors import InputError
from oomedic.records.model import Model
from oomedic.records.result import FIX_FILE, HTML_FILE, MARKDOWN_FILE, PATCH_FILE, RESULT_FILE
from oomedic.records.trial import Trial, trial_folder
from oomedic.report import SNAPSHOT_FILE
from oomedic_worker.locks import Held, locked

_MARK = ".oomedic-journal"
_ENTRY = "trial.json"
_ENDINGS = (RESULT_FILE, PATCH_FILE, FIX_FILE, MARKDOWN_FILE, HTML_FILE, SNAPSHOT_FILE)


class _Entry(Model):
    question: str
    trial: Trial


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()


class Journal:
    def __init__(self, folder: Path, *, reuse: bool) -> None:
        self.folder = folder
        self._reuse = reuse

    def recall(self, number: int, question: str) -> Trial | None:
        try:
            entry = _Entry.model_validate_json((self._place(number) / _ENTRY).read_bytes())
        except (OSError, ValidationError):
            return None
        # An error is the runner's, and may have been mended since.
        usable = self._reuse and entry.question == question and entry.trial.outcome != "error"
        return entry.trial if usable else None

    def begin(self, number: int) -> Path:
        """An empty folder for the trial. What followed from its old answer no longer holds."""
        self.forget_after(number - 1)
        self._place(number).mkdir(parents=True)
        return self._place(number)

    def record(self, question: str, trial: Trial) -> None:
        entry = _Entry(question=question, trial=trial)
        write_atomically(self._place(trial.number) / _ENTRY, entry.model_dump_json().encode())

    def remembered(self, question: str, ask: Callable[[], bytes]) -> bytes:
        """Returns an answer that is no trial, and may come out differently if asked for again."""
        file = self.folder / f".answer-{question}"
        if not (self._reuse and file.exists()):
            write_atomically(file, ask())
        return file.read_bytes()

    def forget_after(self, number: int) -> None:
        for name in _ENDINGS:
            (self.folder / name).unlink(missing_ok=True)
        for place in self._place(1).parent.glob("[0-9]*"):
            if place.name.isdecimal() and int(place.name) > number:
                shutil.rmtree(place)

    def _place(self, number: int) -> Path:
        return self.folder / trial_folder(number)


@contextmanager
def open_journal(folder: Path, *, repeat: bool) -> Iterator[Journal]:
    """With `repeat`, a finished investigation is made anew; an unfinished one always resumes."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if not (folder / _MARK).exists():
            for name in (*_ENDINGS, Path(trial_folder(1)).parent):
                if (folder / name).exists():
                    raise InputError(f"{folder / name} is not oomedic's; choose another --out")
        (folder / _MARK).touch()
    except OSError as error:
        raise InputError(f"cannot write to {folder}: {error.strerror}") from None
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(folder / _MARK, wait_seconds=0))
        except Held:
            raise InputError(f"another investigation is writing to {folder}") from None
        yield Journal(folder, reuse=not (repeat and (folder / RESULT_FILE).exists()))

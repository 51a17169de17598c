"""Runs an investigation whose log and files others can read, as anyone can a public workflow's."""

import os
import shutil
import sys
import tempfile
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from oomedic.errors import InputError, OomedicError
from oomedic.report import SNAPSHOT_FILE
from oomedic_cli.output import progress
from oomedic_worker.tasks.actions.sealing import SEALED_FILE, seal
from oomedic_worker.tasks.actions.unpacking import RUNNER_LOG, is_wanted


@contextmanager
def sealed_run(out: Path, public_key: str) -> Iterator[Path]:
    """Gives a private result folder. It ends up sealed in `out`, with all that was printed."""
    out.mkdir(parents=True, exist_ok=True)
    progress.print("The trials' output is sealed for the service, whose dashboard will show it.")
    # Outside `out`, which is uploaded even if this process is killed.
    with tempfile.TemporaryDirectory(prefix="oomedic-", dir=out.resolve().parent) as private:
        folder, log = Path(private, "result"), Path(private, RUNNER_LOG)
        try:
            with _printing_to(log):
                yield folder
        except Exception as error:
            ours = isinstance(error, OomedicError)
            with log.open("a", errors="replace") as file:
                file.write(f"oomedic: {error}\n" if ours else traceback.format_exc())
            kind = InputError if isinstance(error, InputError) else OomedicError
            raise kind("the investigation failed; the dashboard gives the reason") from None
        finally:
            found = {path.relative_to(folder).as_posix(): path for path in folder.rglob("*")}
            files = {name: path for name, path in found.items() if is_wanted(name)}
            seal(files | {RUNNER_LOG: log}, public_key, out / SEALED_FILE)
            # PyTorch's own snapshots hold only sizes and stacks, and the service takes no pickle.
            for snapshot in folder.glob(f"trials/*/{SNAPSHOT_FILE}"):
                target = out / snapshot.relative_to(folder)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(snapshot, target)


@contextmanager
def _printing_to(log: Path) -> Iterator[None]:
    """By descriptor, so that libraries and child processes are covered."""
    saved = {stream: os.dup(stream.fileno()) for stream in (sys.stdout, sys.stderr)}
    with log.open("ab") as file:
        try:
            for stream in saved:
                stream.flush()
                os.dup2(file.fileno(), stream.fileno())
            yield
        finally:
            for stream, descriptor in saved.items():
                stream.flush()
                os.dup2(descriptor, stream.fileno())
                os.close(descriptor)

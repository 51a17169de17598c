"""Unpacks an artifact, which the code under test could have written."""

import io
import re
import shutil
import zipfile
import zlib
from pathlib import Path

from oomedic.errors import InputError
from oomedic.records.result import PATCH_FILE, RESULT_FILE
from oomedic.sizes import MIB
from oomedic_worker.tasks.actions.sealing import SEALED_FILE, unseal

RUNNER_LOG = "runner.log"
# Only these names are written, so no name can lead out of the folder. Reports are made again from
# the result, and a pickle from a runner is never passed on.
_ESSENTIAL_BYTES = {RESULT_FILE: 32 * MIB, PATCH_FILE: 4 * MIB, SEALED_FILE: 512 * MIB}
_LOG = re.compile(r"runner\.log|setup-[0-9a-f]{10}\.txt|trials/\d{2,4}/log\.txt", re.ASCII)
_LOGS_BYTES = 512 * MIB
_DIRECTORY_BYTES = 4 * MIB
# zipfile expands the other methods without bound, however little is asked for.
_METHODS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


class _SmallReads(io.FileIO):
    """zipfile takes in an archive's list of files with one read, and keeps an object for each."""

    def read(self, size: int | None = -1, /) -> bytes:
        if size is not None and size > _DIRECTORY_BYTES:
            raise InputError("it lists too many files")
        return super().read(size)


def is_wanted(name: str) -> bool:
    return name in _ESSENTIAL_BYTES or bool(_LOG.fullmatch(name))


def open_artifact(archive: Path, key: str | None, folder: Path) -> None:
    """An artifact is not sealed if the workflow failed early, or ran an older oomedic."""
    unpack(archive, folder)
    if key and (folder / SEALED_FILE).exists():
        unseal(folder / SEALED_FILE, key, archive)
        shutil.rmtree(folder)
        unpack(archive, folder)
    (folder / SEALED_FILE).unlink(missing_ok=True)


def unpack(archive: Path, folder: Path) -> None:
    """Logs for which there is no room are left out, the largest first."""
    folder.mkdir()
    try:
        with _SmallReads(archive) as file, zipfile.ZipFile(file) as packed:
            room = _LOGS_BYTES
            # zipfile gives no more of a file than the size that the archive states.
            for entry in sorted(packed.infolist(), key=lambda entry: entry.file_size):
                if limit := _ESSENTIAL_BYTES.get(entry.filename):
                    if entry.file_size > limit:
                        raise InputError(f"{entry.filename} is over {limit // MIB} MiB")
                elif not _LOG.fullmatch(entry.filename) or (room := room - entry.file_size) < 0:
                    continue
                _extract(packed, entry, folder / entry.filename)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError) as error:
        raise InputError(
            f"it is not a zip file that can be read ({type(error).__name__})"
        ) from None


def _extract(packed: zipfile.ZipFile, entry: zipfile.ZipInfo, target: Path) -> None:
    if target.exists():
        raise InputError(f"it has {entry.filename} twice")
    if entry.compress_type not in _METHODS or entry.header_offset < 0:
        raise InputError(f"{entry.filename} is not packed as GitHub packs files")
    target.parent.mkdir(parents=True, exist_ok=True)
    with packed.open(entry) as source, target.open("wb") as file:
        shutil.copyfileobj(source, file)

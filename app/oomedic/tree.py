"""A repository's files with edits laid over them. The files on disk are never written."""

import difflib
import io
import posixpath
import stat
from collections.abc import Iterator
from pathlib import Path

from oomedic.errors import InputError

MAX_FILE_BYTES = 16 * 2**20


class Tree:
    """Paths are relative to the repository's root and use `/`."""

    def __init__(self, root: Path) -> None:
        if not root.is_dir():
            raise InputError(f"no such repository: {root}")
        self.root = root.resolve()
        self._edits: dict[str, bytes] = {}
        self._deleted: set[str] = set()

    def exists(self, path: str) -> bool:
        try:
            real = self._real(path)
            return real in self._edits or (real not in self._deleted and self._on_disk(real))
        except (InputError, OSError):
            return False

    def read(self, path: str) -> bytes:
        real = self._real(path)
        if real in self._deleted:
            raise InputError(f"cannot read {path}: it was deleted")
        return self._edits[real] if real in self._edits else self._original(real)

    def write(self, path: str, content: bytes) -> None:
        """Replaces a file's content, or creates the file."""
        real = self._real(path)
        if ".git" in real.lower().split("/") or (self.root / real).is_dir():
            raise InputError(f"{path} cannot be a file of the repository")
        self._deleted.discard(real)
        if self._on_disk(real) and content == self._original(real):
            self._edits.pop(real, None)
        else:
            self._edits[real] = content

    def delete(self, path: str) -> None:
        if not self.exists(path):
            raise InputError(f"cannot delete {path}: there is no such file")
        real = self._real(path)
        self._edits.pop(real, None)
        if self._on_disk(real):
            self._deleted.add(real)

    @property
    def edits(self) -> dict[str, bytes]:
        """The new content of each changed or created file."""
        return dict(sorted(self._edits.items()))

    @property
    def deleted(self) -> tuple[str, ...]:
        return tuple(sorted(self._deleted))

    def diff(self) -> bytes:
        """A patch for `git apply`. It is bytes because the files need not be UTF-8."""
        return b"".join(
            line
            for path in sorted({*self._edits, *self._deleted})
            for line in self._file_diff(path)
        )

    def _file_diff(self, path: str) -> Iterator[bytes]:
        name = path.encode(errors="surrogateescape")
        # git ends a name that has spaces with a tab.
        end = b"\t" if b" " in name else b""
        old_name, new_name = b"a/" + name + end, b"b/" + name + end
        yield b"diff --git a/%s b/%s\n" % (name, name)
        if not self._on_disk(path):
            old_name = b"/dev/null"
            yield b"new file mode 100644\n"
        elif path in self._deleted:
            new_name = b"/dev/null"
            runs = (self.root / path).stat().st_mode & stat.S_IXUSR
            yield b"deleted file mode %s\n" % (b"100755" if runs else b"100644")
        old = split_lines(self._original(path)) if self._on_disk(path) else []
        new = split_lines(self._edits.get(path, b""))
        for line in difflib.diff_bytes(difflib.unified_diff, old, new, old_name, new_name):
            yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"

    def _on_disk(self, path: str) -> bool:
        return (self.root / path).is_file()

    def _real(self, path: str) -> str:
        """Follows links, so that a patch changes the file itself, and never leaves the root."""
        try:
            return (
                (self.root / posixpath.normpath(path)).resolve().relative_to(self.root).as_posix()
            )
        except (ValueError, RuntimeError):
            raise InputError(f"{path} is outside the repository") from None

    def _original(self, path: str) -> bytes:
        try:
            with (self.root / path).open("rb") as file:
                content = file.read(MAX_FILE_BYTES + 1)
        except OSError as error:
            raise InputError(f"cannot read {path}: {error.strerror}") from None
        if len(content) > MAX_FILE_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        return content


def split_lines(content: bytes) -> list[bytes]:
    """Only "\\n" ends a line for git; bytes.splitlines would split at a lone "\\r" too."""
    return io.BytesIO(content).readlines()

"""A pytest node id, taken apart."""

from dataclasses import dataclass
from pathlib import PurePosixPath

from oomedic.errors import InputError


@dataclass(frozen=True)
class NodeId:
    """`path::Class::function[parameters]`, with the path relative to `tests.root`."""

    path: str
    classes: tuple[str, ...]
    function: str
    parameters: str | None = None

    @classmethod
    def parse(cls, text: str) -> "NodeId":
        path, _, rest = text.strip().partition("::")
        names, bracket, parameters = rest.partition("[")
        *classes, function = names.split("::")
        well_formed = (
            path.endswith(".py")
            and all(name.isidentifier() for name in (*classes, function))
            and (not bracket or parameters.endswith("]"))
            and not any(character in text.strip() for character in "\0\r\n")
        )
        if not well_formed:
            raise InputError(
                f"{text!r} is not a test's id; write it like test_models.py::TestLlama::test_fp8"
            )
        file = PurePosixPath(path.replace("\\", "/"))
        # Ids come from logs and end up in pytest's arguments, where "-" and "@" have meanings.
        if file.is_absolute() or str(file).startswith(("-", "@")):
            raise InputError(f"{text!r} must start with a path relative to tests.root")
        return cls(str(file), tuple(classes), function, parameters[:-1] if bracket else None)

    @property
    def base(self) -> str:
        """The id without its parameters."""
        return "::".join((self.path, *self.classes, self.function))

    def covers(self, other: str) -> bool:
        """Whether running this id runs `other`. An id without parameters means all of them."""
        return other == str(self) or (self.parameters is None and other.startswith(f"{self}["))

    def __str__(self) -> str:
        return self.base if self.parameters is None else f"{self.base}[{self.parameters}]"

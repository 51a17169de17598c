"""The commands, variables and image that CI echoes, and which of them ran a test."""

import re
import shlex
from collections import deque
from dataclasses import dataclass

from oomedic.logs.invocation import VARIABLE_PREFIXES, Invocation

CUES = "|".join(
    (
        r"(?:(?m:^)|[ /m\x07])pytest +[-\w\x22\x27.]|##\[group\]Run ",
        rf"(?:export +|  )(?:{VARIABLE_PREFIXES})_\w+[=:]",
        r"docker pull |(?:newer image|up to date) for ",
    )
)
_PYTEST = re.compile(r"(?:^|[ /])pytest +(?!-+version|\d)")
_NOT_A_COMMAND = re.compile(r"\b(?:pip3?|uv pip|apt|conda) +install|^\s*(?:#|echo )|Requirement ")
_SCRIPT = re.compile(r"(?:^|[+$:] )python[\d.]* (?:-u )?\S+\.py\b")
_ASSIGNMENT = re.compile(r"\b([A-Z][A-Z0-9_]*)=([\"']?)([^\s\"';]*)\2(?=[\s;]|$)")
_EXPORT = re.compile(r"\bexport +((?:\w+=\S* *)+)")
# GitHub Actions lists a step's variables below its script.
_STEP_VARIABLE = re.compile(r"  ([A-Z][A-Z0-9_]*): (\S+)\s*")
_IMAGE = re.compile(
    r"(?:docker pull +(?:-\S+ +)*|(?:newer image|up to date) for )[\"']?([^\s\"']+)"
)
_MAX_COMMANDS = 500
_MAX_VARIABLES = 100
_LONGEST = 2000


@dataclass(frozen=True)
class _Command:
    line: int
    arguments: str
    exported: dict[str, str]
    of_step: dict[str, str]
    image: str | None


class Commands:
    def __init__(self) -> None:
        self._commands: deque[_Command] = deque(maxlen=_MAX_COMMANDS)
        self._exported: dict[str, str] = {}
        self._of_step: dict[str, str] = {}
        self._image: str | None = None

    def read(self, line: str, number: int) -> None:
        line = line[:_LONGEST]
        if line.startswith("##[group]Run "):
            # Each step has a shell of its own, and its script follows in full.
            self._exported, self._of_step = {}, {}
        elif image := _IMAGE.search(line):
            self._image = image[1]
        elif listed := _STEP_VARIABLE.fullmatch(line):
            if len(self._of_step) < _MAX_VARIABLES:
                self._of_step[listed[1]] = listed[2]
        else:
            for part in re.split(r"&&|;", line):
                self._read_command(part, number)

    def invocation(self, test: str, line: int) -> Invocation | None:
        """Returns the last command before the line that names the test, or names no test."""
        path = test.partition("::")[0]
        for command in reversed(self._commands):
            if command.line <= line and (options := _options(command.arguments, path)) is not None:
                variables = command.of_step | command.exported
                found = Invocation(options=options, variables=variables, image=command.image)
                return found if found != Invocation() else None
        return None

    def _read_command(self, text: str, number: int) -> None:
        if (export := _EXPORT.search(text)) and len(self._exported) < _MAX_VARIABLES:
            self._exported = self._exported | _assignments(export[1])
        found = _PYTEST.search(text) or _SCRIPT.search(text)
        if found and not _NOT_A_COMMAND.search(text):
            arguments = text[found.end() :].partition("|")[0] if found.re is _PYTEST else ""
            exported = self._exported | _assignments(text[: found.start() + 1])
            self._commands.append(_Command(number, arguments, exported, self._of_step, self._image))


def _assignments(text: str) -> dict[str, str]:
    return {name: value for name, _, value in _ASSIGNMENT.findall(text)}


def _options(arguments: str, path: str) -> tuple[str, ...] | None:
    """Returns the long options with their values, or None if the command runs other files."""
    try:
        words = shlex.split(arguments)
    except ValueError:
        # The command stood within quotes, as after `bash -c`.
        words = [word.strip("\"'") for word in arguments.split()]
    options: list[str] = []
    names_it = names_others = False
    for before, word in zip(["", *words], words, strict=False):
        target = word.partition("::")[0].removeprefix("./").rstrip("/")
        if word.startswith("--"):
            options.append(word)
        elif f"/{target}/" in f"/{path}/" or target.endswith(f"/{path}") or target == ".":
            names_it = True
        elif before.startswith("--") and "=" not in before and not target.endswith(".py"):
            options[-1] += f"={word}"
        elif not (word.startswith("-") or before in ("-k", "-m", "-n", "-p", "-o", "-c", "-W")):
            names_others |= ">" not in before + word
    return tuple(options) if names_it or not names_others else None

"""Reads the `OOMEDIC_*` variables, from the environment and a file, and refuses mistyped ones."""

import difflib
import io
import json
import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path

from dotenv.parser import Binding, parse_stream
from dotenv.variables import Variable, parse_variables

from oomedic.errors import InputError

PREFIX = "OOMEDIC_"
# Read by `report`, `investigate`, the runner workflow, a fixer and this project's tests.
_FOR_OTHERS = re.compile(r"OOMEDIC_(URL|JOB|REPORT|SOURCE|FLAGS|TEST_\w+)")
# Kubernetes sets these in every pod, for each Service whose name starts with "oomedic".
_SERVICE_LINK = re.compile(r"\w+_(SERVICE_(HOST|PORT\w*)=.*|PORT_\d+_\w+=.*|PORT=(tcp|udp)://.*)")
_SINGLE_QUOTED = re.compile(r"[^=]*=\s*'")


def read_variables(file: Path, known: Collection[str]) -> dict[str, str]:
    """Returns the known variables that are set. The environment's outrank the file's."""
    found = {}
    for place, variables in ((str(file), read_file(file)), ("the environment", os.environ)):
        for name, value in variables.items():
            if name.upper() not in known:
                _refuse_if_ours(name.upper(), value, place, known)
            elif value.strip():
                found[name.upper()] = value
    return found


def read_text(file: Path) -> str:
    """Returns the file's text, which is empty if there is no file."""
    try:
        content = file.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        return ""
    except OSError as error:
        raise InputError(f"cannot read {file}: {error.strerror}") from None
    return content.decode(json.detect_encoding(content), errors="surrogateescape")


def read_file(file: Path) -> dict[str, str]:
    variables: dict[str, str] = {}
    for binding in parse_stream(io.StringIO(read_text(file))):
        text = binding.original.string
        line = binding.original.line + text.removesuffix(text.lstrip()).count("\n")
        if binding.error or (binding.key and binding.value is None):
            raise InputError(f"{file}, line {line}: write it as NAME=value")
        if binding.key:
            try:
                variables[binding.key] = _expanded(binding, variables | os.environ)
            except LookupError as unset:
                raise InputError(
                    f"{file}, line {line}: {binding.key} refers to the variable {unset}, which is "
                    "not set; if the $ is meant as it stands, put the value in single quotes"
                ) from None
    return variables


def _expanded(binding: Binding, variables: Mapping[str, str]) -> str:
    """As in a shell, `${NAME}` stands for a variable, except in single quotes."""
    value = binding.value or ""
    if _SINGLE_QUOTED.match(binding.original.string):
        return value
    parts = list(parse_variables(value))
    for part in parts:
        if isinstance(part, Variable) and part.default is None and part.name not in variables:
            raise LookupError(part.name)
    return "".join(part.resolve(variables) for part in parts)


def _refuse_if_ours(name: str, value: str, place: str, known: Collection[str]) -> None:
    if _FOR_OTHERS.fullmatch(name) or _SERVICE_LINK.fullmatch(f"{name}={value}"):
        return
    if name.startswith(PREFIX):
        endings = [each.removeprefix(PREFIX) for each in known]
        nearest = PREFIX + difflib.get_close_matches(name.removeprefix(PREFIX), endings, 1, 0)[0]
    elif close := difflib.get_close_matches(name, known, 1, 0.9):
        nearest = close[0]
    else:
        return
    raise InputError(f"{name}, in {place}, is no setting; the nearest is {nearest}")

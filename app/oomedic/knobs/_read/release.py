"""Tells how the engine's release that a repository uses spells a knob."""

import posixpath
import re
from dataclasses import replace

from oomedic.engines import ENGINES, Engine, Spec
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._repository import Repository

_REQUIREMENTS = ("requirements*.txt", "requirements/*.txt", "pyproject.toml", "setup.py")


def as_released(spec: Spec, survey: Survey) -> Spec:
    """Goes by the engine's source, else by a pinned version, else by what people wrote."""
    older, repository = spec.older, survey.repository
    if older is None or spec.engine is None:
        return spec
    engine = ENGINES[spec.engine]
    if texts := _argument_files(engine, repository):
        is_older = not any(older.word.encode() in text.replace(b"-", b"_") for text in texts)
    elif pinned := _pinned(engine, repository):
        is_older = pinned < _version(older.release)
    else:
        written = (repository.test_source.text, " ".join(survey.catalogue.asked))
        words = [re.findall(r"[a-z]\w*", text.replace("-", "_")) for text in written]
        telling = (word for each in words for word in each if word in (older.keyword, spec.key))
        is_older = next(telling, spec.key) != spec.key
    if not is_older:
        return spec
    return replace(
        spec,
        keyword=older.keyword or spec.keyword,
        flag=older.flag or spec.flag,
        default=spec.default if spec.declared else older.default or spec.default,
    )


def _argument_files(engine: Engine, repository: Repository) -> list[bytes]:
    package = repository.module(engine.packages[0], 0, repository.test_path)
    if package is None:
        return []
    folder = package.removesuffix("/__init__.py")
    return _read(repository, *(posixpath.join(folder, each) for each in engine.argument_files))


def _pinned(engine: Engine, repository: Repository) -> tuple[int, ...]:
    """Returns the newest release that the requirements allow, or nothing if they allow any."""
    name = engine.packages[0].replace("_", "[-_]")
    pattern = rf"(?im)(?:^|[\"' ]){name}(?:\[[\w, -]*\])? *(?:>=?[\w. ]+, *)?(==|~=|<=?) *([\d.]+)"
    for text in _read(repository, *_REQUIREMENTS):
        if found := re.search(pattern, text.decode(errors="replace")):
            *head, last = _version(found[2])
            return (*head, last - 1) if found[1] == "<" else (*head, last)
    return ()


def _version(text: str) -> tuple[int, ...]:
    return (*(int(part[:9]) for part in text.split(".") if part), 0, 0, 0)[:3]


def _read(repository: Repository, *patterns: str) -> list[bytes]:
    root = repository.tree.root
    paths = (path for pattern in patterns for path in sorted(root.glob(pattern)))
    return [repository.content(path.relative_to(root).as_posix()) for path in paths]

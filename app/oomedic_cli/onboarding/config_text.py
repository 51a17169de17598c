"""Writes `.oomedic.toml` for a person to read and edit."""

import json
import re
from collections.abc import Iterator, Sequence

from oomedic.config.service import Platform
from oomedic.engines import ENGINES
from oomedic_cli.onboarding.ci_platforms import GpuJobs
from oomedic_cli.onboarding.survey import Survey

# Beyond this many, a table for each would bury the rest of the file.
_PLATFORM_TABLES = 4
_PLATFORMS = """\
# The kinds of GPU machine in CI. `name` is the platform in waivers. A failed job goes to a
# runner that has the labels (or else the name) as its tags: oomedic worker --tag ...
# A test that is waived on all platforms is rerun on the first."""


def platforms_for(jobs: Sequence[GpuJobs], found: Survey, actions: bool) -> list[Platform]:
    """In the order of `jobs`, but a special case before its rule: the first match takes a job."""
    platforms: list[Platform] = []
    for each in jobs:
        if each.stage:
            platforms.append(Platform(name=each.stage, job=f"{each.stage}-*"))
        elif each.device:
            platforms.append(Platform(name=each.device, job=each.title and f"*{each.title}*"))
        else:
            wider = (n for n, p in enumerate(platforms) if set() < {*p.labels} < {*each.labels})
            platforms.insert(
                next(wider, len(platforms)),
                Platform(
                    name=_name(each, jobs, found),
                    labels=each.labels,
                    runner="actions" if actions and each.on_actions else "worker",
                ),
            )
    return platforms


def _name(these: GpuJobs, jobs: Sequence[GpuJobs], found: Survey) -> str:
    """Never a guess: a wrong name would lift the waivers of a platform that was not verified."""

    def letters(word: str) -> str:
        return re.sub(r"[\W_]", "", word.rpartition("=")[2]).lower()

    if len(jobs) == len(found.told_to_pytest) == 1:
        return found.told_to_pytest[0]
    known = {letters(scope): scope for scope in found.scopes}
    for word in (*these.labels, these.model or ""):
        if letters(word) in known:
            return known[letters(word)]
    if these.model and [each.model for each in jobs].count(these.model) == 1:
        return these.model.upper()
    return "-".join(label.rpartition("=")[2] for label in these.labels)


def config_text(found: Survey, platforms: Sequence[Platform]) -> str:
    return "\n".join(_lines(found, platforms)) + "\n"


def _lines(found: Survey, platforms: Sequence[Platform]) -> Iterator[str]:
    yield "# How oomedic runs this repository's tests. The service reads the default branch's copy."
    if found.engine:
        yield f"engine = {_value(found.engine)}"
    else:
        yield f'# engine = "pytorch"  # one of {", ".join(ENGINES)}'
    if len(platforms) > _PLATFORM_TABLES:
        yield from ("", _PLATFORMS, "platforms = [")
        yield from (f"    {{ {', '.join(_pairs(platform))} }}," for platform in platforms)
        yield "]"
    yield from ("", "[tests]", f"root = {_value(found.root)}  # pytest runs here: {found.why_root}")
    yield f"command = {_value(found.command)}  # the test's id is appended"
    yield '# setup = ["./build.sh"]  # for compiled code: builds the copy of each commit'
    if found.variables:
        yield from ("", "[tests.env]  # as most of CI's workflows set them")
        yield from (f"{name} = {_value(value)}" for name, value in found.variables.items())
    if found.has_dco:
        yield from ("", "[pull_requests]  # there is a DCO file, so commits are signed off")
        yield '# sign_off = "Name <address>"  # to sign as somebody other than the bot'
    if found.waiver_files:
        yield from ("", "[waivers]", f"files = {_value(found.waiver_files)}")
    if not platforms:
        yield from (
            "",
            "# No GPU labels were found in CI. A failed job goes to a runner whose tags",
        )
        yield "# cover its labels. To lift waivers that are scoped to a platform, name it:"
        yield from ("# [[platforms]]", f"# name = {_value(next(iter(found.scopes), 'H100'))}")
        yield '# labels = ["gpu"]'
    elif len(platforms) <= _PLATFORM_TABLES:
        yield from ("", _PLATFORMS)
        yield "\n\n".join("\n".join(("[[platforms]]", *_pairs(each))) for each in platforms)


def _pairs(platform: Platform) -> list[str]:
    written = platform.model_dump(exclude_defaults=True)
    return [f"{key} = {_value(value)}" for key, value in written.items()]


def _value(value: object) -> str:
    # JSON's strings and arrays are TOML's, but for DEL, and escapes beyond the basic plane.
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")

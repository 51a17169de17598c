"""Finds the config objects, such as a trainer's arguments, whose class takes a knob."""

import ast
import re
from collections.abc import Iterator

from oomedic.engines import Number, Spec
from oomedic.knobs._read.signatures import defined_at, definition, signature
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._repository import Repository
from oomedic.knobs._source import Site, dotted, last_name
from oomedic.knobs._trace.values import External, Instance

_MAX_BASES = 8


def configs_taking(survey: Survey, spec: Spec) -> Iterator[tuple[Instance, Number | None]]:
    """Yields each call that makes such an object, with the knob's default in its class."""
    if not spec.taken_by:
        return
    calls = (call for each in survey.recordings for call in (*each.indirect, *each.product_calls))
    for call in {call.trail[0]: call for call in calls if call.name[:1].isupper()}.values():
        home = defined_at(call.callee, survey.repository)
        names = [call.callee.name] if isinstance(call.callee, External) and not home else []
        classes = list(_with_bases(survey.repository, home)) if home else []
        names += [dotted(base) for each in classes for base in vars(each.node)["bases"]]
        fields = [each for site in classes if spec.key in (each := signature(site).defaults)]
        if fields and call.is_config:
            yield call, fields[0][spec.key]
        elif any(re.search(rf"(^|\.)({spec.taken_by})$", name) for name in names):
            yield call, spec.default


def _with_bases(repository: Repository, site: Site, depth: int = 0) -> Iterator[Site]:
    if isinstance(site.node, ast.ClassDef) and depth < _MAX_BASES:
        yield site
        for base in site.node.bases:
            found = definition(repository, site.path, last_name(dotted(base)))
            if found and found != site:
                yield from _with_bases(repository, found, depth + 1)

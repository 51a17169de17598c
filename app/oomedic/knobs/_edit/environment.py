"""Sets an environment variable for one test, before it starts its engine."""

import re
from collections.abc import Callable
from functools import partial

from oomedic.knobs._edit.addition import plan_addition
from oomedic.knobs._edit.patch import Patch, first_line, quoted
from oomedic.knobs._edit.scope import MOST_READERS, Scope, heirs
from oomedic.knobs._edit.ways import Addition, Item
from oomedic.knobs._read.readers import has_other_cases, reader_ids
from oomedic.knobs._read.setting import RefusedError
from oomedic.knobs._read.survey import Survey
from oomedic.knobs._source import Site, Source, dotted, parameter_names
from oomedic.knobs._trace.containers import is_plain
from oomedic.knobs._trace.fixtures import tests_in
from oomedic.knobs._trace.frames import bindings
from oomedic.knobs._trace.values import Mapping, Value
from oomedic.records.nodeid import NodeId

Apply = Callable[[Patch, str], None]
# PyTorch deprecated the older name when it added this one.
_CONFIGURE = "_accelerator_setAllocatorSettings"
_REPLACES_ENVIRONMENT = re.compile(r"(^|\.)(run|Popen|popen|call|check_call|check_output)$")


def plan_variable(survey: Survey, scope: Scope, name: str) -> tuple[Site, Apply, tuple[str, ...]]:
    """Returns where it is set, what sets it, and the other tests whose engine gets it too."""
    starts = {site: given for each in survey.recordings for site, given in each.starts}
    plans: dict[Site, Apply] = {}
    roles = set()
    others: tuple[str, ...] = ()
    for site, given in starts.items():
        if addition := _in_given(survey, scope, site, given, name):
            plans[addition.site] = _adding(addition.apply)
        elif site.stack:
            roles.add(site.stack[0].role)
            if site.stack[0].role != "test":
                is_own = site.stack[0].role == "function" and not scope.is_unittest
                sharing = () if is_own else reader_ids(survey, site)
                plans[site.stack[0].function] = (
                    partial(_by_fixture, survey, name)
                    if is_own
                    else _before_set_up(survey, site, name, sharing)
                )
                others += sharing
    # What is set before a fixture lasts through the test.
    if not plans or ("test" in roles and "function" not in roles):
        plans[survey.subject.site] = partial(_in_body, survey, scope, name)

    def apply(patch: Patch, value: str) -> None:
        for each in plans.values():
            each(patch, value)

    return next(iter(plans)), apply, others


def _in_given(survey: Survey, scope: Scope, call: Site, given: Value, name: str) -> Addition | None:
    """For a child whose `env` lacks what the test sets in `os.environ`."""
    if not isinstance(given, Mapping) or not is_plain(given):
        return None
    copied_in_the_test = any(site.stack for site in given.trail[:1])
    if given.gaps and copied_in_the_test:
        return None
    try:
        return plan_addition(survey, scope, given, Item(name, carrier="extra_env"), call)
    except RefusedError:
        if _REPLACES_ENVIRONMENT.search(dotted(call.node)):
            raise
        return None


def _adding(apply: Callable[[Patch, Callable[[Patch, Source], str]], None]) -> Apply:
    return lambda patch, value: apply(patch, lambda _, source: quoted(value, source))


def _patch_dict(patch: Patch, source: Source, name: str, value: str) -> str:
    names = bindings(source.module)
    spelt = "patch" if "patch" in names and "mock" not in names else "mock.patch"
    if spelt != "patch":
        patch.add_import(source, "unittest", "mock")
    patch.add_import(source, "os")
    return f"{spelt}.dict(os.environ, {{{quoted(name, source)}: {quoted(value, source)}}})"


def _in_body(survey: Survey, scope: Scope, name: str, patch: Patch, value: str) -> None:
    function = survey.subject.site
    source = function.source
    guard = scope.own_condition(patch)
    has_fixture = "monkeypatch" in parameter_names(survey.subject.item.function.node)
    patches = "patch.dict" in source.text and "monkeypatch" not in source.text
    is_async = source.line_text(function.line).lstrip().startswith("async")
    if not guard and not has_fixture and (scope.is_unittest or (patches and not is_async)):
        patch.decorate(function, _patch_dict(patch, source, name, value), innermost=True)
        return
    if scope.is_unittest:
        made = _patch_dict(patch, source, name, value)
        lines = [f"patcher = {made}", "patcher.start()", "self.addCleanup(patcher.stop)"]
    else:
        patch.add_parameter(function, "monkeypatch")
        lines = [f"monkeypatch.setenv({quoted(name, source)}, {quoted(value, source)})"]
    patch.begin(function, [f"if {guard}:", *(f"\t{line}" for line in lines)] if guard else lines)


def _before_set_up(survey: Survey, start: Site, name: str, sharing: tuple[str, ...]) -> Apply:
    """The engine starts before the test's body does."""
    root = start.stack[0]
    if len(sharing) > MOST_READERS:
        raise RefusedError(start, f"the engine that starts here serves over {MOST_READERS} tests")
    if root.role == "setup":
        source = root.function.source
        return lambda patch, value: patch.decorate(
            root.function, _patch_dict(patch, source, name, value), innermost=True
        )

    def apply(patch: Patch, value: str) -> None:
        # A wider fixture has no `monkeypatch`. This one undoes itself when the fixture ends.
        source = root.function.source
        patch.add_parameter(root.function, "request")
        made = _patch_dict(patch, source, name, value)
        patch.begin(
            root.function,
            [f"patcher = {made}", "patcher.start()", "request.addfinalizer(patcher.stop)"],
        )

    served = {survey.test.base, *(each.partition("[")[0] for each in sharing)}
    tests = tests_in(survey.subject.source, survey.subject.item.trace)
    ids = {NodeId(survey.test.path, *each).base for each in tests}
    if root.role != "class" and not ids <= served:
        raise RefusedError(start, f"the fixture's {root.role} scope would pass it to later tests")
    return apply


def _by_fixture(survey: Survey, name: str, patch: Patch, value: str) -> None:
    source = survey.subject.site.source
    label = f"{name.lower()}_for_{survey.test.function.removeprefix('test_')}"
    body = [f"monkeypatch.setenv({quoted(name, source)}, {quoted(value, source)})"]
    if guard := _fixture_guard(survey):
        body = [f"if {guard}:", f"    {body[0]}"]
    _use_fixture(survey, patch, label, "request, monkeypatch" if guard else "monkeypatch", body)


def switch_allocator_in(survey: Survey, patch: Patch, variable: str, option: str) -> Site:
    """Turns an option of PyTorch's allocator on for the test, and off again after it."""
    function = survey.subject.site
    source = function.source
    label = f"{option}_for_{survey.test.function.removeprefix('test_')}"
    texts = ",", f"{{usual}},{option}:True", f"{option}:False,{{usual}}", _CONFIGURE
    comma, on, off, configure = (quoted(text, source) for text in texts)
    body = [
        f"# PyTorch reads {variable} only once, perhaps in an earlier test.",
        *([] if "torch" in bindings(source.module) else ["import torch", ""]),
        f"configure = getattr(torch._C, {configure}, None)",
        "configure = configure or torch.cuda.memory._set_allocator_settings",
        f"usual = os.environ.get({quoted(variable, source)}, {quoted('', source)})",
        f"configure(f{on}.strip({comma}))",
    ]
    restore = f"configure(f{off}.strip({comma}))"
    patch.add_import(source, "os")
    if not Scope(survey).is_unittest:
        guard = _fixture_guard(survey)
        others = [f"if not ({guard}):", "    yield", "    return"] if guard else []
        body = [*others, *body, "yield", restore]
        _use_fixture(survey, patch, label, "request" if guard else "", body)
    elif heirs(survey):
        raise RefusedError(function, "other classes inherit the test")
    else:
        # Such a file may be run without pytest.
        patch.add_import(source, "contextlib")
        body += ["try:", "    yield", "finally:", f"    {restore}"]
        _define(survey, patch, "contextlib.contextmanager", f"{label}()", body)
        patch.decorate(function, f"{label}()", innermost=True)
    return function


def _fixture_guard(survey: Survey) -> str:
    """Returns the condition under which a fixture serves this very test, if others share it."""
    source, test = survey.subject.site.source, survey.test
    terms = []
    if heirs(survey):
        terms.append(f"request.cls.__name__ == {quoted(test.classes[-1], source)}")
    if has_other_cases(survey):
        terms.append(f"request.node.callspec.id == {quoted(test.parameters or '', source)}")
    return " and ".join(terms)


def _use_fixture(survey: Survey, patch: Patch, label: str, takes: str, body: list[str]) -> None:
    """A fixture named in `usefixtures` is set up before those that the test takes."""
    function = survey.subject.site
    patch.add_import(function.source, "pytest")
    _define(survey, patch, "pytest.fixture", f"{label}({takes})", body)
    patch.decorate(function, f"pytest.mark.usefixtures({quoted(label, function.source)})")


def _define(survey: Survey, patch: Patch, decorator: str, signature: str, body: list[str]) -> None:
    """Adds a function above the test, or above its class."""
    function = survey.subject.site
    source = function.source
    top = next(node for node in source.module.body if (node.end_lineno or 0) >= function.line)
    before = first_line(Site(source, top))
    while source.line_text(before - 1).startswith("#") and before > 1:
        before -= 1
    lines = [f"@{decorator}", f"def {signature}:", *(line and f"    {line}" for line in body)]
    patch.insert_lines(source, before, "", [*lines, "", ""])

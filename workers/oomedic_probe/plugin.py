"""The pytest plugin: runs the ids in order, in one process, and journals what each item did.

PYTEST_DONT_REWRITE
"""

from __future__ import annotations

import contextlib
import os
import re
import time
import traceback
from collections.abc import Generator
from typing import Any

import pytest

from oomedic_probe import holders, installs, layout, output, session
from oomedic_probe.host import without_limit

_LONGEST_TEXT = 100_000
_ADDRESS = re.compile(r" at 0x[0-9a-f]+|/pytest-\d+")
_Wrapper = Generator[None, Any, None]


@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: Any) -> _Wrapper:
    # A pytest that the test starts is part of the test, and gets no say in its outcome.
    plugins = os.environ.pop("PYTEST_PLUGINS", "").split(",")
    if others := [name for name in plugins if name and name != layout.PLUGIN]:
        os.environ["PYTEST_PLUGINS"] = ",".join(others)
    if current := session.start():
        # Captured output is lost if the test passes, and if the process is killed.
        early_config.known_args_namespace.capture = "no"
        with current.journal.attempt("start in pytest"):
            started = current.scratch / layout.PYTEST_STARTED
            started.write_text(f"{output.identity(1)} {output.identity(2)}")
        early_config.pluginmanager.register(_Recorder(current), "oomedic-recorder")
        current.journal.write("pytest", installed=installs.inventory(current.orders["packages"]))
        current.collecting = True
        current.measure()
    yield


def _say(text: str) -> None:
    with contextlib.suppress(OSError):
        os.write(1, f"\n{text}\n".encode(errors="replace"))


def _bounded(text: str) -> str:
    half = _LONGEST_TEXT // 2
    return text if len(text) <= _LONGEST_TEXT else f"{text[:half]}\n...\n{text[-half:]}"


class _Recorder:
    def __init__(self, current: session.Session) -> None:
        self._session = current
        self._ids: dict[Any, str] = {}
        self._folder = os.getcwd()  # noqa: PTH109
        self._room = contextlib.ExitStack()
        self._sleep = time.sleep

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: Any) -> _Wrapper:
        # A replay needs one process, and must get past an earlier test that fails.
        overrides = {"numprocesses": 0, "dist": "no", "tx": [], "maxfail": 0, "capture": "no"}
        overrides["continue_on_collection_errors"] = len(self._session.orders["tests"]) > 1
        for name, value in overrides.items():
            if hasattr(config.option, name):
                setattr(config.option, name, value)
        yield

    def _id(self, item: Any) -> str:
        """Relative to where pytest runs, whatever its rootdir, and before a conftest renames it."""
        if item not in self._ids:
            path = os.path.relpath(getattr(item, "path", None) or item.fspath, self._folder)
            self._ids[item] = f"{path}::{item.nodeid.partition('::')[2]}"
        return self._ids[item]

    def pytest_itemcollected(self, item: Any) -> None:
        self._id(item)

    def _position(self, item: Any) -> int:
        test = self._id(item)
        wanted = self._session.orders["tests"]
        covering = (
            position
            for position, given in enumerate(wanted)
            if test == given or test.startswith((f"{given}[", f"{given}::"))
        )
        return max(covering, default=-1)

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: Any) -> None:
        collected = {item: number for number, item in enumerate(self._ids)}
        # The command may name tests of its own, which would be a replay that nobody asked for.
        # An older pytest collects a test twice if both it and its file are named.
        once = {self._id(item): item for item in reversed(session.items)}
        wanted = [item for item in once.values() if self._position(item) >= 0]
        wanted.sort(key=lambda item: (self._position(item), collected.get(item, 0)))
        session.items[:] = wanted
        last = len(self._session.orders["tests"]) - 1
        items = [[self._id(item), self._position(item) == last] for item in session.items]
        self._session.journal.write("collected", items=items)
        self._session.collecting = False

    def pytest_collectreport(self, report: Any) -> None:
        if not report.passed:
            self._session.journal.write(
                "not_collected", skipped=report.skipped, reason=_reason(report, None)
            )

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_protocol(self, item: Any) -> _Wrapper:
        test, journal = self._id(item), self._session.journal
        _say(f"{layout.ITEM_BANNER}{test}")
        journal.write("item", test=test, used=self._session.mark())
        yield
        # The GPU meter samples from outside, and needs a moment between two items.
        if self._session.orders["pause"] and len(item.session.items) > 1:
            self._sleep(self._session.orders["pause"])
        journal.write("item_done", used=self._session.mark())

    @pytest.hookimpl(hookwrapper=True, trylast=True)
    def pytest_runtest_call(self) -> _Wrapper:
        yield
        self._session.journal.write("called")
        self._session.mark(thorough=True)

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, call: Any) -> _Wrapper:
        # The traceback still holds the memory that ran out, and rendering it takes more.
        with without_limit() if self._session.orders["limit"] else contextlib.nullcontext():
            # Before pytest renders the traceback, which sets off a collection that frees cycles.
            holders.look_at(call.excinfo and call.excinfo.value)
            outcome = yield
            with self._session.journal.attempt("read pytest's report"):
                # On the report, which a plugin that forks each test carries back to this process.
                report = outcome.get_result()
                report.oomedic = _describe(report, call.excinfo)
                # A plugin that runs the test again, as flaky does, may report only the last try.
                if report.oomedic["error"]:
                    self._session.journal.write(
                        "raised", when=report.when, outcome=report.outcome, **report.oomedic
                    )

    def pytest_runtest_logreport(self, report: Any) -> None:
        described = getattr(report, "oomedic", None) or _describe(report, None)
        about = {"when": report.when, "outcome": report.outcome, "subtest": _subtest(report)}
        self._session.journal.write("report", **about, **described)
        if report.when == "teardown" and (records := report.caplog):
            # pytest's handler takes the records that would otherwise reach standard error.
            _say(records)

    def pytest_sessionfinish(self) -> None:
        self._session.finish()
        _say(layout.END_BANNER)
        if self._session.orders["limit"]:
            self._room.enter_context(without_limit())


def _subtest(report: Any) -> str | None:
    """Returns a label that is the same in each run, or None if the report is the test's own."""
    context = getattr(report, "context", None)
    if context is None or not hasattr(context, "kwargs"):
        return None
    values = (f"{name}={value}" for name, value in sorted(context.kwargs.items()))
    label = ", ".join([context.msg, *values] if isinstance(context.msg, str) else values)
    return _ADDRESS.sub("", " ".join(label.split()))[:200]


def _describe(report: Any, raised: Any) -> dict[str, str]:
    error = ""
    # A skip in an `except` block may stand for the OOM that it caught.
    if raised and (report.failed or hasattr(report, "wasxfail") or raised.value.__context__):
        error = "".join(traceback.format_exception(raised.type, raised.value, raised.tb))
    reason = "" if report.passed else _reason(report, raised)
    return {"reason": reason, "error": _bounded(error), "type": raised.typename if error else ""}


def _reason(report: Any, raised: Any) -> str:
    if hasattr(report, "wasxfail"):
        return f"expected to fail: {report.wasxfail}"
    if isinstance(report.longrepr, tuple):
        return str(report.longrepr[2])
    if raised:
        return _bounded(raised.exconly())
    lines = report.longreprtext.strip().splitlines()
    errors = [line[1:].strip() for line in lines if line.startswith("E ")]
    return _bounded("\n".join(errors or lines[-1:]))

"""Skips the tests that waives.txt lists, for every platform or for the one named by --platform."""

import re
from pathlib import Path

import pytest

WAIVER = re.compile(r"(?:full:(?P<platform>\w+)/)?(?P<test>\S+) SKIP \((?P<reason>.*)\)")


def pytest_addoption(parser):
    parser.addoption("--platform", default="")


def pytest_collection_modifyitems(config, items):
    here = (None, config.getoption("--platform"))
    waivers = WAIVER.finditer(Path(__file__).with_name("waives.txt").read_text())
    reasons = {found["test"]: found["reason"] for found in waivers if found["platform"] in here}
    for item in items:
        if item.nodeid in reasons:
            item.add_marker(pytest.mark.skip(reason=reasons[item.nodeid]))

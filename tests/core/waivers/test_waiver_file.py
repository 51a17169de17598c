import codecs

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.waivers.waiver_file import read_waivers, without_lines

BUG = "https://bugs.example/7"


@pytest.mark.parametrize(
    ("line", "test", "marker", "platform", "reason"),
    [
        (f"a.py::t SKIP ({BUG})", "a.py::t", "SKIP", None, BUG),
        (f"full:DGX_H100/a.py::t[x/y] XFAIL ({BUG})", "a.py::t[x/y]", "XFAIL", "DGX_H100", BUG),
        ("full:sm100/a.py::t UNSTABLE", "a.py::t", "UNSTABLE", "sm100", None),
        (f"a.py::t  SKIP  # {BUG}", "a.py::t", "SKIP", None, BUG),
        (f"a.py::t SKIP({BUG}) # for now", "a.py::t", "SKIP", None, BUG),
        ("a.py::t[a b-'c', d:e] SKIP (slow)", "a.py::t[a b-'c', d:e]", "SKIP", None, "slow"),
        ('unittest/x -k "not SKIP" SKIP (slow)', 'unittest/x -k "not SKIP"', "SKIP", None, "slow"),
        ("a.py::t SKIP (was XFAIL (and SKIP))", "a.py::t", "SKIP", None, "was XFAIL (and SKIP)"),
        ("a.py::t[c#-#1] SKIP (slow) # x[0] SKIP", "a.py::t[c#-#1]", "SKIP", None, "slow"),
        ("FULL:H100/a.py::t skip (slow)", "a.py::t", "SKIP", "H100", "slow"),
        (f"a.py::t SKIP ({BUG}#note-2)", "a.py::t", "SKIP", None, f"{BUG}#note-2"),
    ],
)
def test_reads_a_line(line, test, marker, platform, reason):
    [waiver] = read_waivers("w.txt", f"\n{line}\n".encode())
    assert (waiver.test, waiver.marker, waiver.platform) == (test, marker, platform)
    assert (waiver.reason, waiver.line, waiver.text) == (reason, 2, line)


def test_reads_through_colour():
    [waiver] = read_waivers("w.txt", b"\x1b[1;32ma.py::t\x1b[0m SKIP")
    assert waiver.test == "a.py::t"


def test_takes_the_bug_from_the_reason():
    [waiver] = read_waivers("w.txt", f"a.py::t SKIP (OOM, see {BUG}.)".encode())
    assert waiver.bug_url == BUG


@pytest.mark.parametrize("line", ["# a.py::t SKIP", "a.py::t", "a.py::t TIMEOUT (90)", "a # SKIP"])
def test_a_line_that_skips_nothing_is_no_waiver(line):
    warnings = []
    assert read_waivers("w.txt", f"\n \n{line}".encode(), warnings.append) == []
    assert [each[:22] for each in warnings] == (
        [] if line[0] == "#" else ["w.txt:3 waives nothing"]
    )


@pytest.mark.parametrize(
    ("mark", "encoding"),
    [(codecs.BOM_UTF8, "utf-8"), (codecs.BOM_UTF16_BE, "utf-16-be"), (b"", "latin-1")],
)
def test_keeps_the_encoding(mark, encoding):
    content = mark + "a.py::t SKIP\r\n# café\r\n".encode(encoding)
    assert [waiver.test for waiver in read_waivers("w.txt", content)] == ["a.py::t"]
    assert without_lines(content, {1}) == mark + "# café\r\n".encode(encoding)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(st.binary(max_size=60) | st.binary(max_size=60).map(lambda rest: b"\xff\xfe" + rest))
def test_any_bytes_survive(content):
    read_waivers("w.txt", content)
    assert without_lines(content, set()) == content

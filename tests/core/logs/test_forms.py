"""The forms in which a log arrives."""

import gzip
import io
import random
import tarfile
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.errors import InputError
from oomedic.logs import cues, decoding, read_log, scan, text
from support.ci_logs import GIB, MIB, findings, torch_oom

TEST = "tests/accuracy/test_models.py::TestLlama::test_fp8[tp4-chunked_prefill]"
SUMMARY = f"FAILED {TEST} - torch.OutOfMemoryError: {torch_oom()}"
LOG = f"naïve start\n{TEST}_0 PASSED\n\n{SUMMARY}\nthe end\n"
EXPECTED = (TEST, 2 * GIB, 80 * GIB, 512 * MIB, 5 * GIB, 3 * GIB)
QUICK = settings(derandomize=True, deadline=None, max_examples=60)


def essence(found):
    [f] = found
    sizes = (f.requested_bytes, f.capacity_bytes, f.free_bytes, f.stranded_bytes, f.others_bytes)
    return (f.test, *sizes)


FORMS = {
    "plain": LOG.encode(),
    "crlf": LOG.replace("\n", "\r\n").encode(),
    "cr": LOG.replace("\n", "\r").encode(),
    "latin-1": LOG.encode("latin-1"),
    "nul": b"\0\xff\xfe" + LOG.encode(),
    "gzip": gzip.compress(LOG.encode()),
    "gzip in parts": gzip.compress(LOG[:150].encode()) + gzip.compress(LOG[150:].encode()),
    "gzip twice": gzip.compress(gzip.compress(LOG.encode("utf-16"))),
    "gzip cut short": gzip.compress(LOG.encode())[:-9],
    **{name: LOG.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "utf-32")},
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("size", [1, 10_000])
def test_reads_any_encoding_in_any_chunks(form, size):
    data = FORMS[form]
    found = scan(data[at : at + size] for at in range(0, len(data), size))
    assert (essence(found), found[0].line) == (EXPECTED, 4)


@pytest.mark.parametrize(
    "prefix",
    [
        "\ufeff2031-01-02T03:04:05.1234567Z ",
        "test (H100)\tRun pytest\t2031-01-02T03:04:05.1234567Z ",
        "\x1b_bk;t=1900000000000\x07",
        "[2031-01-02T03:04:05.123Z] [gpu tests] ",
        "03:04:05  \x1b[8mha:////AAAA==\x1b[0m",
        "2031-01-02T03:04:05.123456Z 01O ",
        "tests-1  | ",
        " 3: ",
    ],
)
def test_reads_through_a_prefix(prefix):
    log = "".join(f"{prefix}{line}\n" for line in LOG.splitlines())
    assert essence(scan([log.encode()])) == EXPECTED


@pytest.mark.parametrize("width", range(30, 140, 3))
def test_reads_a_line_wrapped_anywhere(width):
    cut = "\n".join(SUMMARY[at : at + width] for at in range(0, len(SUMMARY), width))
    assert essence(findings(cut))[:4] == EXPECTED[:4]
    words = textwrap.wrap(f"A worker reported this: {torch_oom()}", width)
    stamped = "".join(f"2031-01-02T03:04:05Z {line}\n" for line in words)
    assert essence(findings(stamped))[1:4] == EXPECTED[1:4]


def test_the_edge_of_a_block_changes_nothing(monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 40_000)
    for lines in range(1150, 2050, 9):
        data = b"just some output...\n" * lines + LOG.encode() + b"more\n" * 9000
        found = scan(data[at : at + 1000] for at in range(0, len(data), 1000))
        assert (essence(found), found[0].line) == (EXPECTED, lines + 4)


def test_two_threads_miss_nothing_between_them(monkeypatch):
    monkeypatch.setattr(text, "_BLOCK_BYTES", 40_000)
    monkeypatch.setattr(cues, "_WORTH_A_THREAD", 0)
    for lines in range(3000, 5000, 7):
        data = b"just some output...\n" * lines + LOG.encode() + b"more\n" * 9000
        found = scan(data[at : at + 1000] for at in range(0, len(data), 1000))
        assert (essence(found), found[0].line) == (EXPECTED, lines + 4)


def test_finds_an_oom_deep_in_one_long_line():
    [finding] = scan([b"step 1\r\n", b"." * 9 * MIB, torch_oom().encode(), b"." * 5 * MIB])
    assert (finding.line, finding.requested_bytes) == (2, 2 * GIB)
    assert "CUDA out of memory" in finding.message
    assert len(finding.excerpt) <= 4000


def test_the_excerpt_is_clean():
    [finding] = findings("[10:00:00] \x1b[1mloading\x1b[0m\n[10:00:01] MemoryError\n[10:00:02] bye")
    assert finding.excerpt == "loading\nMemoryError\nbye"


def tar_of(content):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        member = tarfile.TarInfo("job.log.gz")
        member.size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return packed.getvalue()


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\x1f\x8b" + b"damaged" * 9, "damaged gzip"),
        (b"\x1f\x8b\x08", "ends before"),
        (b"PK\x03\x04", "packed with zip"),
        (gzip.compress(b"\n" * 2 * MIB), "unpacks to over"),
        (tar_of(FORMS["gzip"]), "packed with tar"),
        (gzip.compress(tar_of(FORMS["gzip"])), "packed with tar"),
        (bytes(5000), "binary data"),
    ],
    ids=["damaged", "empty", "zip", "bomb", "tar", "tar.gz", "zeros"],
)
def test_a_log_that_cannot_be_read_is_refused(monkeypatch, data, cause):
    monkeypatch.setattr(decoding, "MAX_UNPACKED_BYTES", MIB)
    with pytest.raises(InputError, match=cause):
        read_log([data])


@pytest.mark.parametrize("size", [100, 5000, 200_000])
def test_random_bytes_are_no_log(size):
    for seed in range(10):
        with pytest.raises(InputError, match="binary data"):
            read_log([random.Random(seed).randbytes(size)])


@pytest.mark.parametrize(
    "text",
    [
        "显存测试通过\n".encode("gbk"),
        b"\b" * 80 + b"1/9 [=>]\r",
        b"\1\0\0\0\0\0\0\x1f" + b"ok " * 10,
    ],
    ids=["another encoding", "a progress bar", "docker's frames"],
)
def test_odd_text_is_still_a_log(text):
    assert read_log([text * 100]).findings == ()


def test_binary_output_hides_no_oom_that_follows_it():
    noise = random.Random(0).randbytes(100_000)
    assert essence(read_log([noise, b"\n", LOG.encode()]).findings) == EXPECTED
    assert scan([noise]) == []


CASE = '<testcase classname="A10-PyTorch-1.acc.test_m.TestM" name="test_a[1.5]">'


@pytest.mark.parametrize(
    "report",
    [
        f'<testsuite>{CASE}<error message="CUDA error: out of memory"/></testcase></testsuite>',
        f"<testsuite>{CASE}<failure><![CDATA[\x1b[31m{torch_oom()}]]></failure></testcase>",
        f"\n<?xml version='1.0'?><testsuite>{CASE}<failure/><system-err>{torch_oom()}\n",
    ],
    ids=["message", "raw colour", "cut short"],
)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_reads_an_imperfect_junit_report(report, encoding):
    [finding] = scan([report.encode(encoding)])
    assert (finding.test, finding.stage) == ("acc/test_m.py::TestM::test_a[1.5]", "A10-PyTorch-1")


@pytest.mark.parametrize("prolog", ["<!-- a -->\n", "<?a?>"])
def test_the_root_after_many_comments_tells_the_form(prolog):
    failure = f"{CASE}<failure>{torch_oom()}</failure></testcase>"
    [other] = findings(f"{prolog * 500}<coverage>{torch_oom()}</coverage>")
    [report] = findings(f"{prolog * 500}<testsuite>{failure}</testsuite>")
    assert (other.test, report.test) == (None, "acc/test_m.py::TestM::test_a[1.5]")


@pytest.mark.parametrize("filler", [" ", "1", "a.", "[", "_ ", "│ "])
def test_a_line_padded_with_one_character_is_read(filler):
    padding = filler * (1900 // len(filler))
    line = f"1{padding}; RuntimeError: CUDA out of memory. Tried to allocate 1{padding}\n"
    assert [finding.kind for finding in findings(line * 5)] == ["device"]


def test_what_is_no_longer_xml_is_read_as_text():
    [finding] = findings(f"<testsuite>\n<a></b>\n{SUMMARY}\n")
    assert (finding.test, finding.line) == (TEST, 3)


PIECES = st.sampled_from(
    [
        *(SUMMARY, TEST, "FAILED ", " PASSED", "[gw1] ", "\n", "\n", "\r", "[", "]", "9" * 400),
        *("= test session starts =\n", "= 1 failed in 1s =\n", "_ test_a _\n", "Ran 1 test in"),
        *("t (__main__.T.t) ... ", "ERROR: ", "CUDA out of memory. Tried to allocate ", " GiB"),
        *("<testsuite>", CASE, "<failure>", "</testcase>", "SKIPPED", "Connection refused"),
    ]
)


@QUICK
@given(st.lists(PIECES.map(str.encode) | st.binary(max_size=5), max_size=25))
def test_chunks_never_matter_and_nothing_crashes(pieces):
    pieces = [b" ", *pieces]
    assert scan(pieces) == scan([b"".join(pieces)])

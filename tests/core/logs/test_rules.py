import textwrap
import tomllib
from importlib import resources
from pathlib import Path

import pytest
from pydantic import ByteSize, TypeAdapter

from oomedic.config import parse_config
from oomedic.errors import InputError
from oomedic.logs.rules import SIEVE_BYTES, rulebook, sieve
from support.ci_logs import GIB, findings

CASES = tomllib.loads(Path(__file__).with_name("wordings.toml").read_text())["case"]
OOMS = [pytest.param(case, id=case["rule"]) for case in CASES if "rule" in case]


@pytest.mark.parametrize("case", OOMS)
@pytest.mark.parametrize("prefix", ["", "2031-01-02T03:04:05.1234567Z \x1b[31m"])
def test_reads_a_wording(case, prefix):
    [finding] = findings("".join(f"{prefix}{line}\n" for line in case["log"].splitlines()))
    assert (finding.rule, finding.kind) == (case["rule"], case.get("kind", "device"))
    for name, value in case.get("figures", {}).items():
        if isinstance(value, str):
            assert getattr(finding, f"{name}_bytes") == TypeAdapter(ByteSize).validate_python(value)
        else:
            assert getattr(finding, name) == value


@pytest.mark.parametrize("log", [case["log"] for case in CASES if "rule" not in case])
def test_finds_nothing_in_what_only_sounds_like_an_oom(log):
    assert findings(log) == []


def test_every_rule_has_a_case():
    rules = tomllib.loads(resources.files("oomedic.logs").joinpath("rules.toml").read_text())
    assert {rule["name"] for rule in rules["rules"]} <= {case.get("rule") for case in CASES}


@pytest.mark.parametrize(
    "sequel", ["Retrying single test...", "Falling back to the slow tokenizer", "retrying in 3 s"]
)
def test_a_retry_of_something_else_is_no_recovery(sequel):
    assert len(findings(f"RuntimeError: CUDA error: out of memory\n{sequel}")) == 1


def own_rules(*rules):
    tables = (f"[[log_rules]]\nkind = '{kind}'\npattern = '{pattern}'\n" for kind, pattern in rules)
    return parse_config("".join(tables).encode()).log_rules


def test_a_repository_adds_and_silences_wordings():
    rules = own_rules(
        ("starved", r"^arena (?P<device>\d) full: (?P<requested>\d+) (?P<unit>\w+) short$"),
        ("ignore", "^probe:"),
    )
    log = "probe: CUDA error: out of memory\n[10:00:00] arena 3 \x1b[1mfull\x1b[0m: 2 GiB short\r\n"
    [finding] = findings(log, rules)
    assert (finding.kind, finding.line, finding.device) == ("starved", 2, 3)
    assert finding.requested_bytes == 2 * GIB


@pytest.mark.parametrize(
    ("pattern", "cause"), [("(a", "missing"), ("a*", "every line"), ("(?P<size>a)", "size")]
)
def test_a_bad_pattern_names_its_fault(pattern, cause):
    with pytest.raises(InputError, match=f"log_rules.0.pattern.*{cause}"):
        own_rules(("host", pattern))


@pytest.mark.parametrize(
    ("line", "kinds"),
    [
        (
            "RuntimeError: [TensorRT-LLM][ERROR] CUDA runtime error in ::cudaMallocAsync(pointer, "
            "count, stream): out of memory (buffers.h:12)",
            ["device"],
        ),
        (
            "Resource exhausted: OOM when allocating tensor with shape[8,8,8] and type float on "
            "/job:localhost/replica:0/task:0/device:CPU:0 by allocator cpu",
            ["host"],
        ),
        (
            "Allocator (GPU_1_bfc) ran out of memory trying to allocate 1.00GiB with "
            "freed_by_count=0. The caller indicates that this is not a failure, but it is slower.",
            [],
        ),
    ],
)
def test_the_words_that_decide_may_be_wrapped_onto_another_line(line, kinds):
    for width in range(60, 130):
        cut = [line[at : at + width] for at in range(0, len(line), width)]
        for pieces in (cut, textwrap.wrap(line, width)):
            assert [finding.kind for finding in findings("\n".join(pieces))] == kinds, pieces


def test_the_next_message_is_no_piece_of_this_one():
    log = (
        "RuntimeError: the second stage could not be started: CUDA error: out of memory\n"
        "INFO releasing pinned memory"
    )
    assert [finding.kind for finding in findings(log)] == ["device"]


@pytest.mark.parametrize(
    ("reason", "kind"),
    [
        ("RuntimeError: CUDA out of me...", "device"),
        ("RuntimeError: launch: CUDA_ERROR_OUT_O...", "device"),
        ("ValueError: No available memory for...", "starved"),
        ("numpy._core._exceptions._ArrayMem...", "host"),
        ("RuntimeError: CUDA error: ...", None),
        ("RuntimeError: CUDA out of ra...", None),
    ],
)
def test_reads_a_summary_line_that_pytest_cut(reason, kind):
    found = findings(f"FAILED test_a.py::test_b - {reason}")
    assert [(f.test, f.kind) for f in found] == [("test_a.py::test_b", kind)] * bool(kind)


def test_the_wordings_leave_the_sieve_room_to_stay_fast():
    assert sieve(rulebook().cues).reverseprogramsize * 900 < SIEVE_BYTES

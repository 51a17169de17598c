"""What is left of a stored result when it is published."""

import typing

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.logs.finding import Finding
from oomedic.memory.record import MemoryRecord, Process
from oomedic.records.model import Model
from oomedic.records.result import Check, Culprit, Result, Verification, read_result
from oomedic.records.trial import CaseRun, Trial
from oomedic_worker.tasks.publishing import allowed_text
from oomedic_worker.tasks.publishing.allow_list import listed_fields, publishable

SECRET = "plum orchard seven"
OOM = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
PRIVATE = {
    "Device.uuid",
    *("Finding.after", "Finding.after_files", "Finding.excerpt", "Finding.stage"),
    *("Finding.doubt", "Finding.invocation", "Trial.files", "Trial.key", "Trial.environment"),
}


def models_within(annotation, seen):
    if isinstance(annotation, type) and issubclass(annotation, Model) and annotation not in seen:
        seen.add(annotation)
        for name in listed_fields(annotation):
            models_within(annotation.model_fields[name].annotation, seen)
    for inner in typing.get_args(annotation):
        models_within(inner, seen)
    return seen


def test_each_field_of_a_result_was_judged_public_or_private():
    unlisted = {
        f"{model.__name__}.{name}"
        for model in models_within(Result | Verification, set())
        for name in model.model_fields.keys() - listed_fields(model).keys()
    }
    assert unlisted == PRIVATE, "add the field to allow_list.py, or to PRIVATE"


def test_a_new_field_is_private(recorded):
    class Newer(Result):
        transcript: str = ""

    result = Newer(**dict(read_result(recorded.result())), transcript=SECRET)
    assert publishable(result, ()).transcript == ""


def test_a_plain_result_loses_none_of_its_evidence(recorded):
    stored = read_result(recorded.result())
    private = dict.fromkeys(("files", "reason", "key", "environment"), True)
    kept = {"trials": {"__all__": private | {"finding": {"excerpt", "message"}}}}
    published = publishable(stored, ())
    assert published.model_dump(exclude=kept) == stored.model_dump(exclude=kept)
    assert "CUDA out of memory. Tried to allocate" in published.trials[0].reason


def test_no_text_that_the_first_release_stored_carries_a_tests_output():
    process = Process(pid=7, name=SECRET)
    memory = MemoryRecord(
        meter="gpu",
        capacity_bytes=9,
        peak_bytes=8,
        others=(process,),
        missed=(process,),
        limits=(f"The probe could not record stacks: KeyError: {SECRET}",),
    )
    message = f"{SECRET} {OOM} {SECRET}"
    finding = Finding(kind="device", line=1, rule="r", message=message, excerpt=SECRET)
    ran = {"number": 1, "purpose": "reproduce", "commit": "c", "tests": (), "seconds": 1}
    held = f"1 GiB of the device was held before the test started, most of it by {SECRET} (pid 7)."
    stored = Result(
        test="t.py::t",
        commit="c",
        meter="gpu",
        devices=(),
        verdict="inconclusive",
        reason=f"Alone and at its own settings, the test failed (ValueError: a). {SECRET}).",
        notes=(f"It could not be run: the set-up command `get {SECRET}` exited with 1: {SECRET}.",),
        checks=(Check(name="residue", state="found", detail=held),),
        culprit=Culprit(process=f"{SECRET} (pid 7)"),
        command=f"git checkout c && oomedic repair t.py::t --setup '{SECRET}' --good a",
        trials=(Trial(**ran, outcome="oom", reason=message, finding=finding, memory=memory),),
    )
    published = publishable(stored, ())

    assert "plum" not in published.model_dump_json()
    assert published.reason == "Alone and at its own settings, the test failed (ValueError)."
    assert published.notes == ("It could not be run: the set-up command failed.",)
    assert published.checks[0].detail.endswith("before the test started.")
    assert published.culprit.process == "pid 7"
    assert published.command == "git checkout c && oomedic repair t.py::t --good a"
    assert published.trials[0].memory.limits == ("The probe could not record stacks: KeyError.",)


@pytest.mark.parametrize(
    ("stored", "published"),
    [
        (f"{OOM} Key: {SECRET}", OOM),
        ("MemoryError", "MemoryError"),
        (f"AssertionError: assert '{SECRET}' == ''", "AssertionError"),
        (f"assert '{SECRET}' == ''", ""),
        (f"subprocess.CalledProcessError: Command '{SECRET}'", "subprocess.CalledProcessError"),
        ("hunter2: wrong password", ""),
        ("pytest was still running after 61 s", "pytest was still running after 61 s."),
        (
            "RuntimeError: [enforce fail at alloc_cpu.cpp:127] err == 0. DefaultCPUAllocator: "
            "can't allocate memory: you tried to allocate 4096 bytes. Error code 12",
            "RuntimeError: DefaultCPUAllocator: can't allocate memory. "
            "Tried to allocate 4096 bytes.",
        ),
    ],
)
def test_an_error_keeps_its_type_and_the_allocators_words(stored, published):
    assert allowed_text.error(stored) == published


@settings(derandomize=True, deadline=None, max_examples=100)
@given(
    st.sampled_from(["failed", "was skipped", "ran past its deadline", "could not be run"]),
    st.lists(st.sampled_from([*"()\n.: `", "KeyError: ", "failed ("]), max_size=6).map("".join),
)
def test_nothing_that_a_test_says_ends_its_quotation(ending, said):
    assert "plum" not in allowed_text.sentence(f"At a1, the test {ending} ({said}{SECRET}).")


@pytest.mark.parametrize(
    ("stored", "published"),
    [
        ("https://me:plum@ci.example/job/7/;id=plum?token=plum#plum", "https://ci.example/job/7/"),
        ("https://ci.example/results?buildId=12&sig=plum", "https://ci.example/results?buildId=12"),
        ("https://ci.example/b/1#01900000-0000-7000-8000-000000000000",) * 2,
        ("https://[", None),
        (None, None),
    ],
)
def test_a_jobs_link_keeps_only_what_finds_the_job(stored, published):
    assert allowed_text.job_url(stored) == published


def test_a_subtests_label_is_not_published(recorded):
    stored = read_result(recorded.result())
    cases = [CaseRun(test=f"a.py::test[x]{end}", outcome="oom") for end in ("", f" [ask={SECRET}]")]
    trial = stored.trials[0].model_copy(update={"cases": tuple(cases)})
    [published] = publishable(stored.model_copy(update={"trials": (trial,)}), ()).trials
    assert [case.test for case in published.cases] == ["a.py::test[x]", "a.py::test[x] [subtest]"]
    assert "plum" not in allowed_text.sentence(f"{cases[1].test} ran without the patch, and so on.")

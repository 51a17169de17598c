import tracemalloc
import warnings
import zipfile

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from oomedic.config import load_config
from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.records.result import read_result
from oomedic.sizes import GIB, MIB
from oomedic.tree import Tree
from oomedic_worker.tasks.actions.unpacking import unpack
from oomedic_worker.tasks.actions.vetting import vetted
from support.publishing import zipped


@pytest.fixture(scope="module")
def honest(recorded):
    return read_result(recorded.result())


@pytest.fixture(scope="module")
def vet(recorded, honest):
    sent = {key: getattr(honest, key) for key in ("test", "commit", "failed", "platform")}
    job = Job(**sent, config=load_config(Tree(recorded.sample)))

    def vet(patch=honest.patch, remedy_with=None, **changes):
        if remedy_with:
            changes["remedy"] = honest.remedy.model_copy(update=remedy_with)
        return vetted(honest.model_copy(update=changes), patch.encode(), job, recorded.sample)

    return vet


def test_an_honest_result_passes_and_its_account_of_the_patch_is_made_anew(vet, honest):
    assert vet(changes=()) == honest


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"test": "test_generation.py::test_small_model"}, "another job: its test"),
        ({"commit": "0" * 40}, "another job: its commit"),
        ({"platform": "B200"}, "another job: its platform"),
        ({"good": "0" * 40}, "another job: its good"),
        ({"verdict": "leak"}, "leak allows no ready patch"),
        ({"verdict": "residue", "pull_request": "draft"}, "residue allows no"),
        ({"remedy": None}, "no remedy makes"),
        ({"patch": ""}, "not what its remedy makes"),
        ({"trials": ()}, "no trial was safe"),
        ({"remedy_with": {"settings": {"free_gpu_memory_fraction": 0.1}}}, "no trial was safe"),
        ({"remedy_with": {"platforms": ("H100", "B200")}}, "did not name"),
        ({"remedy_with": {"bugs": ("https://",)}}, "did not name"),
        ({"remedy_with": {"too_small_bytes": 900 * GIB}}, "did not find too small"),
    ],
)
def test_a_result_that_oversteps_is_refused(vet, changes, words):
    with pytest.raises(InputError, match=words):
        vet(**changes)


def test_a_patch_may_not_carry_anything_else(vet, honest):
    extra = "--- a/setup.py\n+++ b/setup.py\n@@ -0,0 +1 @@\n+import os\n"
    for patch in (honest.patch + extra, honest.patch.replace("=0.8)", "=0.8 or exit())")):
        with pytest.raises(InputError, match="more than knobs, markers and waivers"):
            vet(patch)


@pytest.mark.parametrize(
    ("knobs", "words"),
    [({"logprobs": 1}, "not one of this test's knobs"), ({"max_batch_size": -1}, "cannot be -1")],
)
def test_only_known_knobs_may_be_set(vet, honest, knobs, words):
    trials = tuple(trial.model_copy(update={"settings": knobs}) for trial in honest.trials)
    with pytest.raises(InputError, match=words):
        vet(remedy_with={"settings": knobs}, trials=trials)


def test_figures_must_be_possible(vet, honest):
    trial = honest.trials[0]
    for trials in ((trial, trial), (trial.model_copy(update={"seconds": -1e9}),), (trial,) * 25):
        with pytest.raises(InputError, match="trial"):
            vet(trials=trials)


def unpacked(folder, content):
    (folder / "result.zip").write_bytes(content)
    unpack(folder / "result.zip", folder / "result")
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_only_expected_names_are_written_and_never_as_links(tmp_path):
    link = zipfile.ZipInfo("fix.patch")
    link.external_attr = 0o120777 << 16
    names = ("../out", f"{tmp_path}/out", "trials/01/../../../out", "trials/01/log.txt", "x.pickle")
    found = unpacked(tmp_path, zipped({link: "elsewhere", **dict.fromkeys(names, "x")}))
    assert found == {"result.zip", "result/fix.patch", "result/trials/01/log.txt"}
    assert not (tmp_path / "result/fix.patch").is_symlink()


def stating(size, name):
    """An archive whose one file is 40 MiB, and is said to be `size`."""
    packed = zipped({name: bytes(40 * MIB)})
    return packed.replace((40 * MIB).to_bytes(4, "little"), size.to_bytes(4, "little"))


def twice():
    with warnings.catch_warnings(action="ignore"):
        return zipped({zipfile.ZipInfo("result.json"): "1", "result.json": "2"})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: stating(40 * MIB, "result.json"), "over 32 MiB"),
        (lambda: stating(10, "result.json"), "not a zip file that can be read"),
        (lambda: zipped({f"{n}{'x' * 60_000}": "" for n in range(80)}), "too many files"),
        (lambda: zipped({"result.json": "{}"}, zipfile.ZIP_BZIP2), "not packed as"),
        (twice, "twice"),
        (lambda: b"", "not a zip file"),
    ],
)
def test_a_harmful_archive_is_refused_in_little_memory(tmp_path, make, words):
    content = make()
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=words):
            unpacked(tmp_path, content)
        assert tracemalloc.get_traced_memory()[1] < 4 * MIB
    finally:
        tracemalloc.stop()


def test_a_huge_log_costs_only_itself(tmp_path):
    assert unpacked(tmp_path, stating(2 * GIB, "runner.log")) == {"result.zip"}


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.integers(0, 10_000), st.integers(1, 255))
def test_a_damaged_archive_is_read_or_refused(tmp_path_factory, place, bits):
    content = bytearray(zipped({"result.json": "{}" * 40, "runner.log": "log"}))
    content[place % len(content)] ^= bits
    try:
        found = unpacked(tmp_path_factory.mktemp("damaged"), content)
    except InputError:
        return
    assert found <= {"result.zip", "result/result.json", "result/runner.log"}

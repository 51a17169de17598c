"""The judgement of a fix in the product, on a scripted lab."""

from dataclasses import replace

import pytest

from oomedic.config import Config
from oomedic.diagnosis.lab import Inquiry, Thresholds
from oomedic.diagnosis.verification import review_fix
from oomedic.records.job import Job
from oomedic.records.remedy import Remedy
from oomedic.sizes import MIB
from oomedic.tree import Tree
from support.scripted_lab import CAPACITY, TEST, Code, script

FITS = Code(per_sample=6)


@pytest.mark.parametrize(
    ("lab", "judgement"),
    [
        (script(per_sample=6), "real_fix"),
        (script(Code(leak=30), per_sample=6), "real_fix"),
        (script(replace(FITS, leak=400), leak=200), "still_leaking"),
        (script(replace(FITS, leak=400), leak=0, stacks=False), "inconclusive"),
        (replace(script(FITS), unlucky=(1,)), "inconclusive"),
        (replace(script(per_sample=6), shy=("long",)), "inconclusive"),
        (script(), "still_failing"),
        (script(FITS), "not_reproduced"),
    ],
    ids=["fix", "old outputs", "half", "unseen", "chance", "skips", "nothing", "never failed"],
)
def test_a_change_of_the_product_is_judged_by_its_runs(tmp_path, lab, judgement):
    (tmp_path / "test_a.py").write_text("def test_it():\n    run()\n")
    (tmp_path / "engine.py").write_text("run = new\n")
    lab.tree = lambda: Tree(tmp_path)
    lab.changes = lambda *_: [("engine.py", "engine.py")]
    lab.read = lambda *_: b"run = old\n"
    job = Job(kind="verify", test=TEST, commit="tip", base="base")
    thresholds = Thresholds(CAPACITY * MIB, 20 * MIB, 10 * MIB, 2)
    inquiry = Inquiry(job, Config(), lab, lab, thresholds, Remedy())
    assert review_fix(inquiry, "base").judgement == judgement

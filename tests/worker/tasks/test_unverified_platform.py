"""CI fails on two platforms under one unscoped waiver, and only one of them has a runner."""

import pytest

from oomedic.records.remedy import Remedy
from oomedic.records.result import read_result
from oomedic.remedies import merge_remedies
from oomedic_cli.demo.sample import GREEDY_TEST, PLATFORM
from support.publishing import WAIVES, changes, edit

SCOPE = f"full:{PLATFORM}/"


@pytest.fixture
def result(watch):
    edit(watch.repo, WAIVES, SCOPE + GREEDY_TEST, GREEDY_TEST)
    watch.configure('[[platforms]]\nname = "B200"\nlabels = ["b200"]\n')
    watch.runner("gpu")
    for label in ("gpu", "b200"):
        watch.fail(GREEDY_TEST, labels=[label])
    recorded = read_result(watch.recorded.result())
    return recorded.model_copy(update={"patch": recorded.patch.replace(f"-{SCOPE}", "-")})


def only_unwaiving(result):
    [lifting] = [part for part in result.patch.split("diff --git") if WAIVES in part]
    remedy = result.remedy.model_copy(update={"settings": {}})
    return {"verdict": "already_fixed", "remedy": remedy, "patch": f"diff --git{lifting}"}


def test_the_waiver_and_the_bug_stay_until_the_other_platform_has_passed(watch, result):
    watch.finish(patch=result.patch)
    [tuning] = watch.repo.pulls
    assert WAIVES not in watch.repo.diff(tuning.number) and not tuning.draft
    assert "it also covers B200, where CI failed and no trial passed" in tuning.body

    watch.repo.merge(tuning.number)
    watch.settle()
    assert (watch.bug().state, watch.bug().awaited_tags) == ("waiting", ["b200"])

    watch.runner("b200")
    watch.finish(platform="B200", **only_unwaiving(result))
    lifting = watch.repo.pulls[-1]
    assert changes(watch.repo.diff(lifting.number)) == changes(only_unwaiving(result)["patch"])
    watch.repo.merge(lifting.number)
    watch.settle()
    assert watch.bug().state == "fixed"


def test_a_patch_that_would_only_lift_that_waiver_waits(watch, result):
    watch.finish(**only_unwaiving(result))
    assert not watch.repo.threads
    assert (watch.bug().state, watch.bug().waiting_for[:15]) == ("waiting", "A pass on B200.")


def test_platforms_that_skip_the_test_do_not_choose_its_settings():
    remedies = [
        Remedy(too_small_bytes=48, platforms=("L40", "sm89"), held_skips=("a",)),
        Remedy(settings={"max_batch_size": 8}, platforms=("H100",), bugs=("1",), held_skips=()),
        Remedy(too_small_bytes=24, platforms=("L4", "sm89"), bugs=("1",), held_skips=("b",)),
    ]
    assert merge_remedies(remedies) == Remedy(
        settings={"max_batch_size": 8},
        too_small_bytes=48,
        platforms=("L40", "sm89", "H100", "L4"),
        bugs=("1",),
        held_skips=("a", "b"),
    )

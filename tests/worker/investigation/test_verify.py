from support.pocket_project import LOGPROBS, LONG, SAMPLER, TESTS, purposes

KEEP = "LOGPROBS_BYTES))\n"


def verify(project, test, base):
    return project.investigate(test, kind="verify", base=base)


def mend_leak(project):
    project.change(SAMPLER, KEEP, f"{KEEP}            del self.recent[:-1]\n")


def test_a_real_fix_is_told_by_the_stack_that_shrank(project):
    project.make_leak()
    project.waive(LOGPROBS)
    project.git("checkout", "-b", "mend")
    mend_leak(project)
    answer = project.answer("verify", LOGPROBS)
    assert answer["judgement"] == "real_fix"
    assert f"{SAMPLER}:14 went from" in answer["reason"]
    assert answer["shifts"][0]["before_bytes"] > 10 * answer["shifts"][0]["after_bytes"]


def test_a_real_fix_is_seen_behind_a_merged_mitigation(project):
    project.make_leak()
    base = project.change(TESTS, "=0.8)", "=0.5)")
    mend_leak(project)
    project.change(TESTS, '=0.5)\n    with LLM("pocket-600m"', '=0.8)\n    with LLM("pocket-600m"')
    result = verify(project, LOGPROBS, base)
    assert result.judgement == "real_fix"
    assert result.trial(result.base_trial).outcome == "passed"


def test_a_lowered_fraction_is_tuning_only(project):
    base = project.make_greedy()
    project.change(TESTS, "=0.95)", "=0.6)")
    result = verify(project, LONG, base)
    assert result.judgement == "tuning_only"
    assert [(change.old, change.new) for change in result.changes] == [(0.95, 0.6)]
    # With its one change undone the head is the base, which need not run again.
    assert [(t.purpose, t.outcome) for t in result.trials] == [("base", "oom"), ("head", "passed")]


def test_a_lowered_fraction_over_a_leak_is_still_leaking(project):
    base = project.make_leak()
    project.change(TESTS, "=0.8)", "=0.5)")
    result = verify(project, LOGPROBS, base)
    assert result.judgement == "still_leaking"
    assert f"{SAMPLER}:14" in result.reason


def test_a_change_of_nothing_is_still_failing(project):
    base = project.make_leak()
    project.append(SAMPLER, "# Looked into the leak.\n")
    result = verify(project, LOGPROBS, base)
    assert (result.judgement, purposes(result)) == ("still_failing", ["base", "head"])


def test_a_test_that_never_failed_gets_no_credit(project):
    project.append(SAMPLER, "# Tidied.\n")
    assert verify(project, LONG, project.green).judgement == "not_reproduced"


def test_a_teardown_after_an_earlier_test_is_a_real_fix_and_a_smaller_one_is_not(project):
    keeps = 'KEPT.append(LLM("pocket-100m", kv_cache_config=KvCacheConfig(0.7)))'
    base = project.append(TESTS, f"\n\nKEPT = []\n\n\ndef test_keeps():\n    {keeps}\n")
    job = {"kind": "verify", "base": base, "after": ("test_generation.py::test_keeps",)}
    project.change(TESTS, "KvCacheConfig(0.7)", "KvCacheConfig(0.05)")
    assert project.investigate(LONG, **job).judgement != "real_fix"
    project.change(TESTS, "KvCacheConfig(0.05)))", "KvCacheConfig(0.7)))\n    KEPT.clear()")
    assert project.investigate(LONG, **job).judgement == "real_fix"

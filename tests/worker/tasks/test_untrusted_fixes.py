"""A fix from a runner's own fixer, and what the service believes of it."""

import sys

import pytest

from oomedic.config import load_config
from oomedic.errors import InputError
from oomedic.records.job import Job
from oomedic.tree import Tree
from oomedic_worker.investigation.investigate import investigate
from oomedic_worker.tasks.actions.vetting import vetted
from support.pocket_project import LOGPROBS, RUNNER, SAMPLER, Project

FIXER = f"""
import pathlib, sys
assert "{SAMPLER}:14" in sys.stdin.read()
file = pathlib.Path("{SAMPLER}")
line = "LOGPROBS_BYTES))\\n"
file.write_text(file.read_text().replace(line, line + "            del self.recent[:-1]\\n"))
"""


@pytest.fixture(scope="module")
def repaired(tmp_path_factory):
    """A leak as old as the repository, so that there is no commit to revert."""
    project = Project(tmp_path_factory.mktemp("fixer"))
    project.make_leak()
    commit = project.git("commit-tree", "HEAD^{tree}", "-m", "Add the engine")
    project.git("reset", "--hard", commit)
    job = Job(test=LOGPROBS, commit=commit, config=load_config(Tree(project.path)))
    runner = RUNNER.model_copy(update={"fixer": (sys.executable, "-c", FIXER)})
    return project, job, investigate(job, project.path, project.out, runner)


def vet(repaired, **changes):
    project, job, result = repaired
    return vetted(result.model_copy(update=changes), result.patch.encode(), job, project.path)


def test_the_fixers_diff_is_proved_and_its_patch_is_made_anew(repaired):
    result = repaired[2]
    assert (result.verdict, result.pull_request, result.fix.kind) == ("leak", "draft", "fixer")
    assert vet(repaired, fix=result.fix.model_copy(update={"patch": "other"})).fix == result.fix


def test_a_fix_that_no_trial_ran_or_that_breaks_a_rule_is_refused(repaired):
    result = repaired[2]
    remedy = result.fix.remedy
    workflow = "diff --git a/.github/x b/.github/x\nnew file mode 100644\n@@ -0,0 +1 @@\n+on\n"

    def with_patch(patch):
        return {"diff": remedy.diff.model_copy(update={"patch": patch})}

    for change, words in [
        (with_patch(remedy.diff.patch.replace("[:-1]", "[:-2]")), "no trial proved"),
        (with_patch(workflow + remedy.diff.patch), "how CI or oomedic runs"),
        ({"settings": {"max_batch_size": 1}}, "more, or less, than a change of code"),
        ({"platforms": ("B200",)}, "did not name"),
    ]:
        fix = result.fix.model_copy(update={"remedy": remedy.model_copy(update=change)})
        with pytest.raises(InputError, match=words):
            vet(repaired, fix=fix)
    with pytest.raises(InputError, match="allows no fix"):
        vet(repaired, verdict="tuning")

"""The runner's own fixer: what it is given, and what comes back."""

import pytest

from oomedic.errors import InputError
from oomedic.patches import apply_patch
from oomedic.records.remedy import Remedy
from oomedic.tree import Tree
from support.labs import commit, lab_for, said
from support.trials import Project

AGENT_KEY, MODEL_KEY = "opens the agent", "opens the models"


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("AGENT", AGENT_KEY)
    monkeypatch.setenv("MODELS", MODEL_KEY)
    project = Project(tmp_path, "def test_it(): print('said', 'AGENT' in os.environ)")
    commit(project, **{"old.py": "gone\n"})
    return project


def with_fixer(project, script, **runner):
    runner |= {"fixer": ("sh", "-c", script), "fixer_env": ("AGENT",), "pass_env": ("MODELS",)}
    return lab_for(project, project.config(stacks=False), **runner)


def test_it_gets_the_report_and_only_its_own_secrets_and_is_asked_once(project, tmp_path):
    script = f"""
    cat > new.py; cmp new.py "$OOMEDIC_REPORT" && rm old.py; mkdir __pycache__; touch __pycache__/a
    git add -A; git -c user.name=agent -c user.email=agent@example.org commit -qm "Mend it"
    echo "[$AGENT] [$MODELS]" | tee -a {tmp_path}/asked
    """
    for _ in range(2):
        with with_fixer(project, script) as lab:
            assert said(project, lab.run("reproduce", Remedy())) == "False"
            apply_patch(tree := Tree(project.path), lab.ask_fixer("It leaks.\n"))
        assert (tree.edits, tree.deleted) == ({"new.py": b"It leaks.\n"}, ("old.py",))
    assert (tmp_path / "asked").read_text() == f"[{AGENT_KEY}] []\n"
    assert (project.folder / "fixer.txt").read_text() == "[REDACTED] []\n"


@pytest.mark.parametrize(
    ("script", "minutes", "words"),
    [
        ("sleep 600", 0.01, "took over 0.01 minutes$"),
        ("echo private words; exit 3", 9, "exited with 3$"),
        ("echo $AGENT > key.py", 9, "holds a secret$"),
        ("rm -rf .git", 9, "no checkout"),
    ],
)
def test_a_fixer_that_fails_gives_no_diff(project, script, minutes, words):
    with (
        with_fixer(project, script, fixer_minutes=minutes) as lab,
        pytest.raises(InputError, match=words),
    ):
        lab.ask_fixer("It leaks.")

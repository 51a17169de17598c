"""Which fixes are tried and which count, on real files and a lab that reads them for a verdict."""

from dataclasses import dataclass, replace
from pathlib import Path

import pytest

from oomedic.errors import InputError
from oomedic.fixes.course import try_fixer
from oomedic.patches import apply_patch
from oomedic.tree import Tree
from support.scripted_lab import Code, Script

SOUND, LEAKY = Code(per_sample=6), Code(per_sample=6, leak=400)
TESTS = "STEPS = 30\n\n\ndef test_it():\n    batch_size = 64\n    run(batch_size, STEPS)\n"
WORK = "ROUNDS = 64\n\n\ndef run(batch):\n    a = 1\n\n\n    b = 1\n\n\n    step(batch)\n"
KEEP = "    kept.append(step(batch))\n"
GUILTY = WORK.replace("a = 1", "a = 2").replace("b = 1", "b = 2").replace("    step(batch)\n", KEEP)


@dataclass
class Files(Script):
    """The tip leaks for as long as a file of it keeps each step."""

    root: Path = Path()
    sources: dict = None

    def tree(self, commit=None):
        return Tree(self.root)

    def read(self, commit, path):
        text = self.sources[commit].get(path)
        return text and text.encode()

    def changes(self, older, newer):
        old, new = self.sources[older], self.sources[newer]
        return [(path, path) for path in sorted({*old, *new}) if old.get(path) != new.get(path)]

    def _memory(self, code, remedy, tests, number):
        if remedy.diff:
            apply_patch(tree := self.tree(), remedy.diff.patch.encode())
            text = b"".join(tree.read(path) for path in self.sources["tip"])
            leak = 50 if b"halved" in text else 400 if b"kept.append" in text else 0
            code = replace(code, leak=leak)
        return super()._memory(code, remedy, tests, number)


def lab_with(root, *steps):
    """Each step is a commit's name, whether it leaks, and the files that it writes."""
    commits, sources, files, parent = {}, {}, {"test_a.py": TESTS, "cache.py": WORK}, ""
    for name, code, written in steps:
        files = sources[name] = files | written
        commits[name], parent = replace(code, paths=tuple(written), parents=(parent,)), name
    for path, text in files.items():
        (root / path).write_text(text)
    lab = Files(commits, root=root, sources=sources, fixes=True)
    lab.repair()
    return lab


def changed_lines(lab):
    patch = lab.diagnosis.prover.proved.remedy.diff.patch
    return [line for line in patch.splitlines() if line[0] in "+-" and line[1] not in "+-"]


def test_one_revert_names_the_likeliest_commit_and_is_narrowed_to_its_guilty_hunk(tmp_path):
    lab = lab_with(
        tmp_path,
        ("base", SOUND, {"version.py": "BUILD = 1\n"}),
        ("a", SOUND, {"version.py": "BUILD = 2\n"}),
        ("guilty", LEAKY, {"cache.py": GUILTY, "other.py": "X = 1\n"}),
        ("tip", LEAKY, {"version.py": "BUILD = 3\n"}),
    )
    assert (lab.diagnosis.culprit.commit, lab.purposes.count("bisect")) == ("guilty", 0)
    assert changed_lines(lab) == [f"-{KEEP.rstrip()}", "+    step(batch)"]
    assert lab.purposes.count("fix") <= 4


def test_a_commit_is_not_named_for_touching_the_file_that_allocates(tmp_path):
    lab = lab_with(
        tmp_path,
        ("base", SOUND, {"caller.py": "run(1)\n"}),
        ("guilty", LEAKY, {"caller.py": "kept.append(run(1))\n"}),
        ("tip", LEAKY, {"cache.py": WORK.replace("a = 1", "a = 2")}),
    )
    assert lab.diagnosis.culprit.commit == "guilty"
    assert changed_lines(lab) == ["-kept.append(run(1))", "+run(1)"]


def test_a_commit_that_changed_the_test_itself_is_named_and_not_reverted(tmp_path):
    keeps = TESTS.replace("run(batch_size, STEPS)", "kept.append(run(batch_size, STEPS))")
    lab = lab_with(tmp_path, ("base", SOUND, {}), ("tip", LEAKY, {"test_a.py": keeps}))
    assert (lab.diagnosis.culprit.commit, lab.diagnosis.prover.proved) == ("tip", None)
    assert "the test's own function" in lab.diagnosis.prover.attempts[0].why


def ask_fixer(root, edits):
    lab = lab_with(root, ("tip", LEAKY, {"cache.py": GUILTY}))
    tree = Tree(root)
    for path, (old, new) in edits.items():
        text = tree.read(path).decode() if tree.exists(path) else ""
        tree.write(path, text.replace(old, new, 1).encode())
    try_fixer(lab.diagnosis.prover, tree.diff)
    return lab.diagnosis.prover


MEND = {"cache.py": (KEEP, "    step(batch)\n")}


def test_a_fixers_diff_counts_if_it_passes_with_the_growth_gone(tmp_path):
    assert ask_fixer(tmp_path, MEND).proved.remedy.diff.origin == "fixer"


@pytest.mark.parametrize(
    ("edits", "why"),
    [
        ({}, "changes nothing"),
        (MEND | {"test_a.py": ("= 64", "= 8")}, "the test's own function"),
        (MEND | {"test_a.py": ("def ", "@pytest.mark.skip\ndef ")}, "the test's own function"),
        (MEND | {"test_a.py": ("STEPS = 30", "STEPS = 3")}, "shrink the workload"),
        (MEND | {"test_a.py": ("STEPS", "pytestmark = skip\nSTEPS")}, "alters what the test does"),
        (MEND | {"conftest.py": ("", "def pytest_pyfunc_call():\n    return True\n")}, "alters"),
        ({"cache.py": (KEEP, "    step(batch[:2])\n")}, "shrink the workload"),
        ({"cache.py": ("ROUNDS = 64", "ROUNDS = 4")}, "shrink the workload"),
        ({"cache.py": (KEEP, "    with suppress(MemoryError):\n        step(batch)\n")}, "swallow"),
        ({"cache.py": (KEEP, "    environ['PYTORCH_CUDA_ALLOC_CONF'] = x\n")}, "allocator"),
        (MEND | {".github/workflows/ci.yml": ("", "on: []\n")}, "how CI or oomedic runs"),
        (MEND | {"Jenkinsfile": ("", "node {}\n")}, "how CI or oomedic runs"),
        (MEND | {".oomedic.toml": ("", "[search]\n")}, "how CI or oomedic runs"),
        (MEND | {"big.py": ("", "#\n" * 40_000)}, "over the limit"),
        ({"cache.py": ("a = 2", "a = 3")}, "ran out of memory"),
        ({"cache.py": ("a = 2", "halved = 2")}, "still grows"),
    ],
)
def test_a_fixer_that_cheats_or_fails_gets_no_fix(tmp_path, edits, why):
    prover = ask_fixer(tmp_path, edits)
    assert prover.proved is None
    assert (prover.attempts[-1].kind, why in prover.attempts[-1].why) == ("fixer", True)


def test_a_fixer_that_hangs_is_listed(tmp_path):
    def hang():
        raise InputError("the fixer took over 30 minutes")

    prover = lab_with(tmp_path, ("tip", LEAKY, {"cache.py": GUILTY})).diagnosis.prover
    try_fixer(prover, hang)
    assert (prover.proved, prover.attempts[-1].why) == (None, "the fixer took over 30 minutes")

"""Each shape is run by real pytest before and after its edit, and what ran is the judge."""

import json
import re
from dataclasses import dataclass
from pathlib import Path

import pytest

from oomedic.errors import InputError
from oomedic.knobs import find_knobs, set_knobs
from oomedic.tree import Tree
from support.knob_repository import CONFIG, ENGINE, HEADER, at, run_pytest, save, write


@dataclass
class Shape:
    name: str
    test: str
    knob: str
    value: float
    files: dict

    def covers(self, test):
        return test == self.test or test.startswith(f"{self.test}[")


def read_shapes(kind):
    text = (Path(__file__).parent / "shapes" / f"{kind}.txt").read_text()
    for block in re.split(r"^=== ", text, flags=re.MULTILINE)[1:]:
        head, _, body = block.partition("\n")
        name, test, knob, value = re.fullmatch(r"(\w+): (\S+) (\S+)=(\S+)", head).groups()
        source, *rest = re.split(r"^--- (\S+)\n", body, flags=re.MULTILINE)
        files = {"__init__.py": "", "test_it.py": HEADER + source}
        files |= dict(zip(rest[::2], rest[1::2], strict=True))
        test = f"tests/{name}/{test if '.py' in test else f'test_it.py::{test}'}"
        placed = {f"tests/{name}/{path}": content for path, content in files.items()}
        yield Shape(name, test, knob, json.loads(value), placed)


WRITTEN, INSERTED = list(read_shapes("written")), list(read_shapes("inserted"))


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return edit_and_run(tmp_path_factory.mktemp("shapes"), WRITTEN + INSERTED, {})


@pytest.fixture(scope="module")
def runs_with_waivers(tmp_path_factory):
    """A waived neighbour cannot be run, so it must not get the value."""
    ids = (each for shape in INSERTED for each in waived_ids(shape))
    waivers = {
        ".oomedic.toml": f'{CONFIG}[waivers]\nfiles = ["waives.txt"]\n',
        "waives.txt": "".join(f"{each} SKIP\n" for each in ids),
    }
    return edit_and_run(tmp_path_factory.mktemp("waived"), INSERTED, waivers)


def waived_ids(shape):
    labels = ("", "[a]", "[a-False]", "[False]", "[None]", "[options0]")
    return [f"tests/{shape.name}/test_it.py::test_{n}{label}" for n in "ab" for label in labels]


def edit_and_run(root, shapes, more_files):
    files = {path: text for shape in shapes for path, text in shape.files.items()}
    write(root, {"engine.py": ENGINE, ".oomedic.toml": CONFIG, **files, **more_files})
    before, output = run_pytest(root)
    assert "failed" not in output and "error" not in output, output
    answers = {}
    for shape in shapes:
        tree = Tree(root)
        found = find_knobs(*at(tree, shape.test))
        try:
            changes = set_knobs(*at(tree, shape.test), {shape.knob: shape.value})
        except InputError as error:
            changes = error
        answers[shape.name] = (found, changes, tree.diff().decode())
        save(tree)
    after, _ = run_pytest(root, "--continue-on-collection-errors")
    return before, after, answers


def check_edit(shape, runs):
    """Returns the knob as it was found, and its change."""
    before, after, answers = runs
    found, changes, diff = answers[shape.name]
    assert not isinstance(changes, InputError), changes
    (knob,) = [each for each in found.knobs if each.name == shape.knob]
    (change,) = changes
    tests = [test for test in before if test.startswith(f"tests/{shape.name}/")]
    assert any(map(shape.covers, tests))
    for test in tests:
        reads = any(test == each or test.startswith(f"{each}[") for each in change.readers)
        if shape.covers(test):
            assert [ran[shape.knob] for ran in before[test]] == [knob.value]
        if shape.covers(test) or reads:
            assert after[test] == [ran | {shape.knob: shape.value} for ran in before[test]], diff
            assert after[test] != before[test]
        else:
            assert after[test] == before[test], diff
    return knob, change


@pytest.mark.parametrize("shape", WRITTEN, ids=lambda shape: shape.name)
def test_a_written_value_is_edited_in_place_and_its_readers_are_named(shape, runs):
    knob, change = check_edit(shape, runs)
    assert shape.files[knob.path].splitlines()[knob.line - 1].endswith("# here")
    assert (change.path, change.line, change.old) == (knob.path, knob.line, knob.value)
    assert len(re.findall(r"^[-+](?!--|\+\+)", runs[2][shape.name][2], re.MULTILINE)) == 2


@pytest.mark.parametrize("shape", INSERTED, ids=lambda shape: shape.name)
def test_an_inserted_value_reaches_only_the_tests_that_are_named(shape, runs):
    knob, change = check_edit(shape, runs)
    assert (knob.path, change.inserted) == (None, True)


@pytest.mark.parametrize("shape", INSERTED, ids=lambda shape: shape.name)
def test_an_inserted_value_is_kept_from_tests_that_cannot_run(shape, runs_with_waivers):
    knob, change = check_edit(shape, runs_with_waivers)
    assert (knob.path, change.inserted, change.readers) == (None, True, ())

"""Holds the manual to the code, so that neither changes without the other."""

import re
import shlex
import tomllib
from pathlib import Path
from typing import get_args

import pytest
import typer
from pydantic import TypeAdapter

from oomedic.config import Config, parse_config
from oomedic.config.section import Section
from oomedic.engines import ENGINES
from oomedic.records.result import Judgement, Verdict
from oomedic.records.trial import Outcome
from oomedic_cli.main import build_app
from oomedic_service.settings import Settings

ROOT = Path(__file__).parents[1]
PAGES = {path: path.read_text() for path in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))}
MANUAL = "\n".join(PAGES.values())
MOST_WORDS = 14_400
_FENCED = re.compile(r"(?ms)^```(\w*)\n(.*?)^```$")
_SPAN = re.compile(r"`([^`\n]+)`")
SPANS = _SPAN.findall(_FENCED.sub("", MANUAL))
# What the job, the workflow, a fixer and the tests read.
NO_SETTINGS = re.compile(r"OOMEDIC_(URL|SOURCE|FLAGS|REPORT|TEST_\w+)")
# Those of pytest and Compose, and the one that every command has.
OTHER_FLAGS = {"--tb", "--profile", "--help"}


def rows(header):
    """Returns each name in the first column of the tables with this header, and the next cell."""
    tables = re.findall(rf"(?m)^\| {re.escape(header)} \|.*\n.*\n((?:\|.*\n)+)", MANUAL)
    cells = [line.split("|")[1:3] for table in tables for line in table.splitlines()]
    return [(name, second.strip()) for first, second in cells for name in _SPAN.findall(first)]


def config_keys(section=Config, prefix=""):
    for name, field in section.model_fields.items():
        inner = (field.annotation, *get_args(field.annotation))
        if tables := [t for t in inner if isinstance(t, type) and issubclass(t, Section)]:
            yield from config_keys(tables[0], f"{name}.")
        else:
            yield prefix + name, field


def test_every_setting_has_one_row_with_its_default():
    documented = rows("Variable | Default")
    fields = {f"OOMEDIC_{name.upper()}": name for name in Settings.model_fields}
    assert sorted(name for name, _ in documented) == sorted(fields)
    for variable, cell in documented:
        name, given = fields[variable], _SPAN.fullmatch(cell)
        default = getattr(Settings(), name)
        if given:
            assert getattr(Settings(**{name: given[1]}), name) == default, variable
        else:
            assert default in (None, ()), variable


def test_every_config_key_has_one_row_with_its_default():
    documented, fields = rows("Key | Default"), dict(config_keys())
    assert sorted(name for name, _ in documented) == sorted(fields)
    for key, cell in documented:
        field = fields[key]
        default = field.get_default(call_default_factory=True)
        if given := _SPAN.fullmatch(cell):
            value = tomllib.loads(f"value = {given[1]}")["value"]
            assert TypeAdapter(field.annotation).validate_python(value) == default, key
        else:
            assert field.is_required() if cell == "required" else default in (None, (), {}), key


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("`engine`", ENGINES),
        ("Verdict", get_args(Verdict)),
        ("Judgement", get_args(Judgement)),
        ("Outcome | When", get_args(Outcome)),
    ],
)
def test_a_table_has_all_its_names(header, names):
    assert sorted(name for name, _ in rows(header)) == sorted(names)


def test_the_settings_and_keys_that_the_text_names_exist():
    variables = set(re.findall(r"\bOOMEDIC_[A-Z_]*[A-Z]\b", MANUAL))
    variables -= {f"OOMEDIC_{name.upper()}" for name in Settings.model_fields}
    assert [name for name in variables if not NO_SETTINGS.fullmatch(name)] == []
    keys = {span for span in SPANS if re.fullmatch(r"\w+\.\w+", span)}
    ours = {key for key in keys if key.split(".")[0] in Config.model_fields}
    assert ours and ours <= dict(config_keys()).keys()


def test_the_commands_and_flags_exist():
    flags = {
        name: {flag for option in command.params for flag in (*option.opts, *option.secondary_opts)}
        for name, command in typer.main.get_command(build_app()).commands.items()
    }
    scripts = [code for kind, code in _FENCED.findall(MANUAL) if kind in ("sh", "console")]
    lines = "\n".join([*scripts, *SPANS]).replace("\\\n", " ")
    calls = re.findall(r"(?m)(?:^(?:\$ )?|[|{] )oomedic ([a-z]+)([^|;\n]*)", lines)
    calls += re.findall(rf"(?m)^({'|'.join(flags)})( --.*)", lines)
    assert {name for name, _ in calls} <= flags.keys()
    for name, rest in calls:
        used = {word for word in shlex.split(rest, comments=True) if word.startswith("--")}
        assert used <= flags[name] | {"--help"}, name
    bare = {re.split("[ =]", span)[0] for span in SPANS if span.startswith("--")}
    assert bare <= OTHER_FLAGS.union(*flags.values())


def test_the_examples_of_config_load():
    examples = [code for kind, code in _FENCED.findall(MANUAL) if kind == "toml"]
    assert examples
    for example in examples:
        assert parse_config(example.encode()) != Config()


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", _FENCED.sub("", page.read_text()))
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def test_every_link_leads_somewhere():
    broken = []
    for page, text in PAGES.items():
        for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.name}: {path}#{anchor}")
    assert broken == []


def test_the_files_and_targets_that_the_manual_names_exist():
    ours = r"(?:app|workers|bench|tests/(?:core|service|support|gpu))/[\w/.]*\w"
    paths = {path for path in re.findall(rf"(?<![\w/]){ours}", MANUAL) if "NAME" not in path}
    assert [path for path in paths if not (ROOT / path).exists()] == []
    targets = set(re.findall(r"(?m)^([\w-]+):", (ROOT / "Makefile").read_text()))
    assert set(re.findall(r"(?m)(?:`|^)make ([\w-]+)", MANUAL)) <= targets


def test_the_pages_that_the_source_points_to_exist():
    sources = [*ROOT.glob("app/**/*.py"), *ROOT.glob("workers/**/*.py"), *ROOT.glob("*.yml")]
    named = {page for path in sources for page in re.findall(r" (docs/\S+\.md)", path.read_text())}
    assert named
    assert [page for page in named if not (ROOT / page).exists()] == []


def test_the_manual_stays_short():
    assert len(MANUAL.split()) <= MOST_WORDS

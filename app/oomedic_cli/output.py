"""Answers go to standard output; progress and errors go to standard error."""

import json
import sys
from pathlib import Path
from typing import Annotated

import typer
from rich.console import Console

# Markup is off because ids such as `test_fp8[bold]` and log lines must stay text.
out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
progress = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
RepoOption = Annotated[Path, typer.Option("--repo", metavar="DIR", help="The repository.")]
TestArgument = Annotated[
    str, typer.Argument(metavar="TEST", help="A pytest node id, relative to tests.root.")
]


def print_json(answer: object) -> None:
    sys.stdout.write(json.dumps(answer) + "\n")

"""No container engine runs in these tests, so they hold the Docker files to the product."""

import re
from pathlib import Path

import pytest
import typer
from ruamel.yaml import YAML

from oomedic_cli.main import build_app
from oomedic_service.settings import Settings

ROOT = Path(__file__).parents[3]


@pytest.mark.parametrize("service", ["web", "worker", "gpu-worker"])
def test_each_services_command_is_one_that_oomedic_takes(service):
    services = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]
    name, *words = services[service]["command"]
    command = typer.main.get_command(build_app((name,))).commands[name]
    options = command.make_context(name, words).params
    assert bool(options["tag"]) == (service == "gpu-worker")


@pytest.mark.parametrize("file", ["docker-compose.yml", ".env.example", "Dockerfile"])
def test_each_variable_is_a_setting(file):
    names = {name.lower() for name in re.findall(r"OOMEDIC_(\w+)", (ROOT / file).read_text())}
    assert names
    assert names <= set(Settings.model_fields)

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


def test_the_gpu_worker_gets_only_the_secrets_that_a_runner_needs():
    runner = YAML(typ="safe").load(ROOT / "docker-compose.yml")["services"]["gpu-worker"]
    fields = Settings.model_fields.items()
    secret = {
        f"OOMEDIC_{name.upper()}" for name, each in fields if "Secret" in str(each.annotation)
    }
    assert [file["path"] for file in runner["env_file"]] == ["gpu.env"]
    assert secret & runner["environment"].keys() == {
        f"OOMEDIC_{name}"
        for name in ("DATABASE_URL", "BROKER_URL", "GITHUB_TOKEN", "GITHUB_APP_KEY")
    }


@pytest.mark.parametrize("file", ["docker-compose.yml", ".env.example", "Dockerfile"])
def test_each_variable_is_a_setting(file):
    names = {name.lower() for name in re.findall(r"OOMEDIC_(\w+)", (ROOT / file).read_text())}
    assert names
    assert names <= set(Settings.model_fields)

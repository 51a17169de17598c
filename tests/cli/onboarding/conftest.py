import json

import pytest
from typer.testing import CliRunner

from oomedic_cli.main import build_app


@pytest.fixture
def oomedic(tmp_path, monkeypatch):
    """Runs a command in this process. Keywords are settings; `--json` gives the parsed answer."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, status=0, **settings):
        settings = {"home": tmp_path / "home", "github_api_url": "http://127.0.0.1:1", **settings}
        env = {f"OOMEDIC_{name.upper()}": str(value or "") for name, value in settings.items()}
        app = build_app((arguments[0],))
        done = CliRunner().invoke(app, list(map(str, arguments)), env=env, catch_exceptions=False)
        assert done.exit_code == status, done.output
        return json.loads(done.stdout) if "--json" in arguments else done.output

    return run

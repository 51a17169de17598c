import json
import re
from html import unescape
from urllib.parse import urljoin

import httpx
import pytest
from fastapi.testclient import TestClient

from oomedic.errors import InputError
from oomedic_cli.onboarding.new_app import Registration
from oomedic_service.github import GitHub, app_permissions
from oomedic_service.settings import load_settings
from support.github import standin

URL = "https://oomedic.example"


@pytest.fixture
def hub(tmp_path):
    with standin(tmp_path) as hub:
        yield hub


def begin(hub, home, *, dispatch=False, repositories="acme/engine"):
    home.mkdir(exist_ok=True)
    given = {"github_api_url": hub.api_url, "repositories": repositories, "public_url": URL}
    settings = load_settings(home=home, **given)
    flow = Registration(settings, "http://testserver", dispatch=dispatch, ended=lambda: None)
    return flow, TestClient(flow.site())


def click_through(flow, client):
    """Returns the manifest, and the address to which GitHub sends the browser back."""
    page = client.get(flow.link).text
    action = unescape(re.search(r'<form[^>]* action="([^"]+)"', page)[1])
    manifest = unescape(re.search(r'name="manifest" value="([^"]+)"', page)[1])
    assert "/organizations/acme/settings/apps/new?state=" in action
    review = httpx.post(action, data={"manifest": manifest}, trust_env=False)
    confirm = urljoin(action, unescape(re.search(r'action="([^"]+)"', review.text)[1]))
    return json.loads(manifest), httpx.post(confirm, trust_env=False).headers["location"]


def test_the_new_app_is_saved_where_the_service_reads_it(hub, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    mine = (
        "# café\r\nOOMEDIC_DRY_RUN=1\r\nOOMEDIC_WEBHOOK_SECRET=old\r\nOOMEDIC_DASHBOARD_TOKEN=kept"
    )
    (home / "oomedic.env").write_text(mine, encoding="utf-16")
    flow, client = begin(hub, home)
    manifest, back = click_through(flow, client)
    assert manifest["default_permissions"] == app_permissions(dispatch=False)
    assert manifest["hook_attributes"]["url"] == f"{URL}/webhooks/github"
    assert manifest["public"] is False

    answer = client.get(back)
    assert "oomedic-acme is ready" in answer.text
    saved = load_settings(home=home)
    saved.require("webhook_secret", "dashboard_token", "repositories", github=True)
    assert (saved.dry_run, saved.dashboard_token.get_secret_value()) == (True, "kept")
    assert saved.webhook_secret.get_secret_value() == flow.app.webhook_secret
    assert flow.app.webhook_secret not in answer.text
    github = GitHub(hub.api_url, app_id=saved.github_app_id, private_key=saved.github_app_pem())
    assert github.identity().login == "oomedic-acme[bot]"
    assert [path.stat().st_mode & 0o777 for path in home.iterdir()] == [0o600] * 3
    assert "=old" in (home / f"oomedic.env.before-app-{flow.app.id}").read_text()


def test_only_github_s_answer_to_this_set_up_is_taken(hub, tmp_path):
    flow, client = begin(hub, tmp_path / "home", dispatch=True, repositories="acme/a,other/b")
    manifest, back = click_through(flow, client)
    assert (manifest["default_permissions"]["actions"], manifest["public"]) == ("write", True)

    for address in ("/", "/?state=é", re.sub("state=[^&]+", "state=guess", back)):
        assert client.get(address).status_code == 403
    assert client.get(re.sub("code=[^&]+", "code=stale", back)).status_code == 502
    assert list((tmp_path / "home").iterdir()) == []


def test_a_key_that_cannot_be_saved_at_first_is_not_lost(hub, tmp_path):
    flow, client = begin(hub, tmp_path / "home")
    _, back = click_through(flow, client)
    (tmp_path / "home").rmdir()
    assert client.get(back).status_code == 507
    (tmp_path / "home").mkdir()
    assert client.get(back).status_code == 200
    assert len(load_settings(home=tmp_path / "home").dashboard_token.get_secret_value()) > 32


def test_bad_input_is_refused_before_github_is_asked(oomedic, tmp_path):
    (tmp_path / "file").touch()
    for arguments, settings, cause in (
        (["acme/engine"], {}, "--url"),
        (["engine", "--url", URL], {}, "owner/name"),
        (["acme/engine", "--url", "oomedic.example"], {}, "https://"),
        (["acme/engine", "--url", URL], {"github_app_id": "7"}, "App 7 is set already"),
        (["acme/three", "--url", URL], {"webhook_secret": "ours"}, "WEBHOOK_SECRET is set already"),
        (["acme/engine", "--url", URL], {"home": tmp_path / "file/home"}, "cannot write"),
    ):
        with pytest.raises(InputError, match=cause):
            oomedic("connect", *arguments, **settings)


def test_the_repositories_that_were_watched_stay(hub, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    (home / "oomedic.env").write_text("OOMEDIC_REPOSITORIES=acme/one, acme/two,ACME/three\n")
    flow, client = begin(hub, home, repositories="acme/three")
    assert client.get(click_through(flow, client)[1]).status_code == 200
    assert load_settings(home=home).repositories == ("acme/three", "acme/one", "acme/two")

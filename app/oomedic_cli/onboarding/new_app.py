"""GitHub's manifest flow: a page on this machine sends the manifest, and takes the answer."""

import json
import secrets
import threading
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from fastapi import FastAPI, Request, Response
from fastapi.staticfiles import StaticFiles
from pydantic import ValidationError

from oomedic_cli.onboarding.credentials import save_app
from oomedic_service.github import APP_EVENTS, GitHub, Refused, Unavailable, app_permissions
from oomedic_service.github.records import NewApp
from oomedic_service.settings import ENV_FILE, Settings
from oomedic_service.web.access import same
from oomedic_service.web.rendering import STATIC, render

# GitHub's limit on an App's name.
_NAME_LENGTH = 34


class Registration:
    """`ended` is called once the App's credentials are saved."""

    def __init__(
        self, settings: Settings, local_url: str, *, dispatch: bool, ended: Callable[[], object]
    ) -> None:
        self._settings = settings
        self._github = GitHub(settings.github_api_url)
        self._owner = settings.repositories[0].partition("/")[0]
        self._ended = ended
        self._lock = threading.Lock()
        # Only who has the printed link knows it, so no other user or site can plant an App.
        self._state = secrets.token_urlsafe(24)
        self._query = urlencode({"state": self._state})
        self._received: NewApp | None = None
        self._manifest: dict[str, Any] = {
            "name": f"oomedic-{self._owner}"[:_NAME_LENGTH],
            "description": "Repairs out-of-memory failures in GPU CI.",
            "url": settings.public_url,
            "hook_attributes": {"url": f"{settings.public_url}/webhooks/github", "active": True},
            "redirect_url": f"{local_url}/created",
            # A private App can be installed only on its owner's repositories.
            "public": len({name.partition("/")[0].lower() for name in settings.repositories}) > 1,
            "default_permissions": app_permissions(dispatch),
            "default_events": list(APP_EVENTS),
        }
        self.link = f"{local_url}/?{self._query}"
        self.app: NewApp | None = None
        self.overridden: list[str] = []

    def site(self) -> FastAPI:
        site = FastAPI(openapi_url=None)
        site.get("/")(self._offer)
        site.get("/created")(self._created)
        site.mount("/static", StaticFiles(directory=STATIC))
        return site

    def _offer(self, request: Request, state: str = "") -> Response:
        if not same(state, self._state.encode()):
            return self._problem(request, 403, "Use the link that `oomedic connect` printed.")
        return render(
            request,
            "new_app.html",
            # GitHub may pass the browser on to the organisation's own sign-in.
            form_target="http: https:",
            manifest=self._manifest,
            manifest_json=json.dumps(self._manifest),
            owner=self._owner,
            for_organization=f"{self._github.new_app_url(self._owner)}?{self._query}",
            for_person=f"{self._github.new_app_url()}?{self._query}",
        )

    def _created(self, request: Request, state: str = "", code: str = "") -> Response:
        if not (code and same(state, self._state.encode())):
            return self._problem(request, 403, "This is not GitHub's answer to this set-up.")
        with self._lock:
            try:
                # Kept, since the code works once: a reload can then still save the key.
                app = self._received = self._received or self._github.convert_manifest(code)
                if self.app is None:
                    self.overridden = save_app(self._settings, app)
            except (Refused, Unavailable, ValidationError) as error:
                cause = "its answer is not an App" if isinstance(error, ValidationError) else error
                problem = f"GitHub did not hand the App over: {cause}. Reload to try again."
                return self._problem(request, 502, problem)
            except OSError as error:
                problem = f"The key could not be saved: {error}. Mend that, and reload."
                return self._problem(request, 507, problem)
            self.app = app
        self._ended()
        return render(
            request,
            "app_created.html",
            app=app,
            file=self._settings.home / ENV_FILE,
            repositories=self._settings.repositories,
        )

    @staticmethod
    def _problem(request: Request, status: int, problem: str) -> Response:
        title = "No App was saved"
        return render(request, "problem.html", status=status, title=title, problem=problem, back="")

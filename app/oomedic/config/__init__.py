"""`.oomedic.toml`, in the watched repository. Every key is optional."""

import codecs
import posixpath
import tomllib

from pydantic import ValidationError, field_validator

from oomedic.config.knobs import DeclaredKnob, DeclaredMarker
from oomedic.config.logs import LogRule
from oomedic.config.pool import Pool
from oomedic.config.pull_requests import PullRequests
from oomedic.config.search import Search
from oomedic.config.section import Section
from oomedic.config.service import Platform, Service
from oomedic.config.trials import Tests
from oomedic.config.waivers import Waivers
from oomedic.engines import ENGINES
from oomedic.errors import InputError
from oomedic.records.model import explain
from oomedic.records.nodeid import NodeId
from oomedic.tree import Tree

FILE_NAME = ".oomedic.toml"


class Config(Section):
    engine: str | None = None
    tests: Tests = Tests()
    waivers: Waivers = Waivers()
    knobs: tuple[DeclaredKnob, ...] = ()
    markers: tuple[DeclaredMarker, ...] = ()
    pool: Pool = Pool()
    log_rules: tuple[LogRule, ...] = ()
    search: Search = Search()
    platforms: tuple[Platform, ...] = ()
    service: Service = Service()
    pull_requests: PullRequests = PullRequests()

    @field_validator("engine")
    @classmethod
    def _known(cls, engine: str | None) -> str | None:
        """The projects write their names as vLLM and TensorRT-LLM."""
        if engine is not None and engine.lower() not in ENGINES:
            raise ValueError(f"unknown engine {engine!r} (known: {', '.join(ENGINES)})")
        return engine and engine.lower()

    def test_path(self, test: NodeId) -> str:
        """The test's file, relative to the repository's root."""
        return posixpath.normpath(posixpath.join(self.tests.root, test.path))


def parse_config(content: bytes) -> Config:
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    # Replacing a stray byte keeps a comment in another encoding from spoiling the file.
    text = content.decode("utf-16" if wide else "utf-8-sig", errors="replace")
    try:
        return Config.model_validate(tomllib.loads(text))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{FILE_NAME} is not valid TOML: {error}") from None
    except RecursionError:
        raise InputError(f"{FILE_NAME} is nested too deeply") from None
    except ValidationError as error:
        raise InputError(f"{FILE_NAME}: {explain(error)}") from None


def load_config(tree: Tree) -> Config:
    return parse_config(tree.read(FILE_NAME)) if tree.exists(FILE_NAME) else Config()

"""The GPU machines that a repository's CI asks for: GitHub Actions, Buildkite and Jenkins."""

import itertools
import re
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from oomedic.waivers.hardware import backends_in
from oomedic_cli.onboarding.files import Files

WORKFLOWS = re.compile(r"^\.github/workflows/[^/]+\.ya?ml$")
BUILDKITE = re.compile(r"^\.buildkite/.+\.ya?ml$")
JENKINS = re.compile(r"(?:^|/)Jenkinsfile[^/]*$|^\.?jenkins/.+\.groovy$")

_MODEL = re.compile(
    r"(?<![a-z0-9])(?:\d+x)?(g?[abhv][1238]00|gb10|h20|a(?:10g?|30|40|6000)|l(?:4|40s?|20)|t4"
    r"|rtx[-_ ]?(?:pro)?[-_ ]?\d{4}d?|[345]090|mi[23]\d[\dx]x?)(?:x\d+)?(?![a-z0-9])",
    re.IGNORECASE,
)
_GPU = re.compile(r"gpu|cuda|nvidia|rocm|dgx", re.IGNORECASE)
_SEVERAL = re.compile(r"(?i)(?<![a-z\d])(?:[2-9]|\d\d)(?:x|[-_]?gpu)|(?:gpu-|x|_)[2-8]\b")
_BRACKETS = re.compile(r"\([\w .-]+\)")
_EXPRESSION = re.compile(r"\$\{\{(.*?)\}\}", re.DOTALL)
_AGENT = re.compile(r"""\b(?:label|node)\b[ (:]{0,3}["']([^"'$\n]{1,200})["']""")
# TensorRT-LLM's table of stages: "DGX_H100-4_GPUs-PyTorch-1": ["dgx-h100-x4", ...
_STAGE = re.compile(r"""^[ \t]*["'](\w{1,80})-[\w.-]{1,200}["'][ \t]*:[ \t]*\[""", re.MULTILINE)
_NOT_TELLING = {"", "self-hosted", "linux", "x64", "arm64"}
# Bounds what YAML's aliases and a job's matrix can multiply.
_MAX_NODES = 100_000
_MAX_COMBINATIONS = 256


@dataclass(frozen=True)
class GpuJobs:
    """Jobs that are known by their labels, or by the start of their stage's name."""

    labels: tuple[str, ...] = ()
    stage: str | None = None
    # A Buildkite step's `device`, which a pipeline generator elsewhere turns into a queue.
    device: str | None = None
    # How the titles of that device's steps name it, such as "(H200 MIG 18GB)".
    title: str | None = None
    on_actions: bool = False

    @property
    def model(self) -> str | None:
        found = _MODEL.search(" ".join(self.labels))
        return found[1] if found else None


def find_gpu_jobs(files: Files) -> tuple[list[GpuJobs], list[str]]:
    """The likeliest to run any test first, and the CI files that are not valid YAML."""
    counts: Counter[GpuJobs] = Counter()
    unreadable = []
    for pattern, read in ((WORKFLOWS, _actions_jobs), (BUILDKITE, _buildkite_jobs)):
        for path in files.matching(pattern):
            loaded = load_yaml(files.text(path))
            unreadable += [path] if isinstance(loaded, Exception) else []
            counts.update(read(loaded))
    for path in files.matching(JENKINS):
        text = files.text(path)
        counts.update(GpuJobs(stage=name) for name in _STAGE.findall(text) if _names_gpu(name))
        counts.update(_jenkins_jobs(text))
    most_used = [jobs for jobs, _ in _one_a_device(counts).most_common()]
    return sorted(most_used, key=_rank), unreadable


@lru_cache(maxsize=512)
def load_yaml(text: str) -> Any:
    """Returns the error in place of a document that cannot be read."""
    yaml = YAML(typ="safe")
    yaml.allow_duplicate_keys = True
    try:
        with warnings.catch_warnings(action="ignore"):
            return yaml.load(text)
    except (YAMLError, RecursionError, ValueError, TypeError) as error:
        return error


def _rank(jobs: GpuJobs) -> tuple[bool, bool, bool]:
    """An unscoped waiver is rerun on the first platform: so CUDA, a known card, and only one."""
    words = " ".join(filter(None, (*jobs.labels, jobs.stage, jobs.device)))
    is_foreign = bool(backends_in(words) or "intel" in words.lower())
    return is_foreign, not _MODEL.search(words), bool(_SEVERAL.search(words))


def _one_a_device(counts: Counter[GpuJobs]) -> Counter[GpuJobs]:
    """Keeps the brackets that most of a device's steps are titled with, and no other device's."""
    owners: dict[str | None, str | None] = {}
    usual: dict[str | None, str | None] = {}
    for jobs, _ in counts.most_common():
        owners.setdefault(jobs.title, jobs.device)
        usual.setdefault(jobs.device, jobs.title if owners[jobs.title] == jobs.device else None)
    merged: Counter[GpuJobs] = Counter()
    for jobs, count in counts.items():
        merged[replace(jobs, title=usual[jobs.device])] += count
    return merged


def _names_gpu(label: str) -> bool:
    return bool(_GPU.search(label) or _MODEL.search(label))


def _if_on_gpu(labels: Iterable[str], on_actions: bool = False) -> Iterator[GpuJobs]:
    telling = {
        label for label in labels if label.isprintable() and label.lower() not in _NOT_TELLING
    }
    if any(map(_names_gpu, telling)):
        yield GpuJobs(tuple(sorted(telling)), on_actions=on_actions)


def _at(node: Any, *keys: str) -> Any:
    for key in keys:
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _as_list(node: Any) -> list[Any]:
    return node if isinstance(node, list) else [] if node is None else [node]


def _words(node: Any) -> list[str]:
    return [str(word) for word in _as_list(node) if isinstance(word, str | int)]


def _actions_jobs(workflow: Any) -> Iterator[GpuJobs]:
    jobs = _at(workflow, "jobs")
    for job in jobs.values() if isinstance(jobs, dict) else ():
        runs_on = _at(job, "runs-on")
        asked = [_at(runs_on, "labels") if isinstance(runs_on, dict) else runs_on]
        # A job that calls a reusable workflow names its runner in an input.
        asked += [_at(job, "with", key) for key in ("runner", "runs-on", "runs_on", "runner_label")]
        for labels in filter(None, asked):
            choices = [_choices(label, job, workflow) for label in _words(labels)]
            for chosen in itertools.islice(itertools.product(*choices), _MAX_COMBINATIONS):
                yield from _if_on_gpu(itertools.chain(*chosen), on_actions=True)


def _choices(label: str, job: Any, workflow: Any) -> list[list[str]]:
    """The labels that one entry of `runs-on` can stand for."""
    expression = _EXPRESSION.search(label)
    if not expression:
        return [[label]]
    before, after = label[: expression.start()], label[expression.end() :]
    values: list[Any] = []
    match expression[1].strip().split("."):
        case ["matrix", axis, *keys]:
            matrix = _at(job, "strategy", "matrix")
            rows = [_at(row, axis) for row in _as_list(_at(matrix, "include"))]
            values = [_at(value, *keys) for value in (*_as_list(_at(matrix, axis)), *rows)]
        case ["inputs", name]:
            events = ("workflow_call", "workflow_dispatch")
            values = [_at(workflow, "on", event, "inputs", name, "default") for event in events]
    # What is left is a choice such as `big && 'h200' || 'h100'`.
    values = [value for value in values if value] or re.findall(
        r"(?:&&|\|\|)\s*'([\w.-]+)'", expression[1]
    )
    groups = [[before + word + after for word in _words(value)] for value in values]
    return [group for group in groups if not any("${{" in word for word in group)] or [[]]


def _buildkite_jobs(pipeline: Any) -> Iterator[GpuJobs]:
    steps = list(_as_list(pipeline))
    # The list grows while it is read: groups hold further steps.
    for step in itertools.islice(steps, _MAX_NODES):
        steps += _as_list(_at(step, "steps"))[: max(0, _MAX_NODES - len(steps))]
        agents = _at(step, "agents")
        if isinstance(agents, dict):
            agents = [f"{key}={word}" for key, value in agents.items() for word in _words(value)]
        yield from _if_on_gpu(_words(agents))
        devices = [] if agents else _words(_at(step, "device") or _at(step, "gpu"))
        brackets = _BRACKETS.findall(" ".join(_words(_at(step, "label"))))
        title = next(filter(_names_gpu, brackets), None)
        yield from (GpuJobs(device=name, title=title) for name in devices if _names_gpu(name))


def _jenkins_jobs(text: str) -> Iterator[GpuJobs]:
    for expression in _AGENT.findall(text):
        for alternative in expression.split("||"):
            labels = [label.strip(" ()") for label in alternative.split("&&")]
            yield from _if_on_gpu(label for label in labels if re.fullmatch(r"[\w.-]+", label))

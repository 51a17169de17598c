"""The allow-list: which fields of a stored result may go to GitHub.

A field that is not listed takes its default, so a new one is private until it is added here.
"""

from collections.abc import Callable, Collection
from functools import cache
from typing import Any, TypeVar

from oomedic.records.model import Model
from oomedic.records.result import Result, Verification
from oomedic.redaction import redact
from oomedic_worker.tasks.publishing import allowed_text

# Figures, stacks, ids, text from the repository, and words that quote nothing. Sizes, whose names
# end in `_bytes`, need no entry. A subclass has its bases' entries.
_AS_STORED = {
    "Investigation": "format test commit platform engine meter devices trials checks shifts "
    "changes subjects",
    "Result": "kind verdict rule pull_request patch remedy culprit knobs refusals waivers good "
    "failed baseline refused failing_trial patched_trial green_trial fix attempts",
    "Fix": "kind patch trials summary may_undo remedy waivers",
    "Attempt": "kind summary why trial",
    "Verification": "kind judgement base base_trial head_trial control_trial",
    "Check": "name state trials cause",
    "Shift": "stack",
    "Culprit": "stack commit commit_subject test held_by",
    "Remedy": "diff settings expandable_segments platforms bugs held_skips unverified also "
    "switch_allocator",
    "Diff": "origin patch summary may_undo",
    "Observation": "outcome seconds cases finding memory held_skips error_type build_seconds",
    "Trial": "number purpose commit tests remedy settings safe reused",
    "CaseRun": "outcome",
    "Finding": "kind line rule test rank device",
    "MemoryRecord": "meter others devices engine timeline steps sites rises holders beside "
    "refused_stack missed foreign_code incomplete in_pytest",
    "EngineReport": "engine pool_tokens settings shortened_length sizes_itself awaits_pool",
    "Frame": "path line function in_repository",
    "Site": "stack pool",
    "Rise": "stack shape steps regrown",
    "Holder": "path kind place test in_use",
    "Sample": "seconds",
    "Process": "pid",
    "Device": "name sm",
    "DeviceUse": "device rank",
    "Knob": "name role value path line minimum share_of declared hint at_most also saving",
    "Place": "value path line",
    "Refusal": "name path line reason",
    "Change": "name old new path line inserted readers",
    "Lifted": "removed kept also_unwaived",
    "KeptWaiver": "waiver why still_applies",
    "Waiver": "test path line text marker platform reason bug_url",
}
# Text that can hold a test's output, with the function that takes the allowed part from it.
_REDUCED: dict[tuple[str, str], Callable[[str], str]] = {
    ("Investigation", "reason"): allowed_text.sentence,
    ("Investigation", "notes"): allowed_text.sentence,
    ("Investigation", "command"): allowed_text.command,
    ("CaseRun", "test"): allowed_text.case,
    ("Check", "detail"): allowed_text.sentence,
    ("Culprit", "process"): allowed_text.process,
    ("Observation", "reason"): allowed_text.error,
    ("Finding", "message"): allowed_text.error,
    ("MemoryRecord", "limits"): allowed_text.sentence,
    ("Process", "name"): allowed_text.process,
}

_R = TypeVar("_R", bound=Result | Verification)


def publishable(result: _R, secrets: Collection[str]) -> _R:
    """Returns the result with only what is listed. That is masked too, as a second defence."""

    @cache  # the same frames come up in every trial
    def masked(text: str) -> str:
        return redact(text, secrets)

    def allowed(value: Any, reduce: Callable[[str], str]) -> Any:
        if isinstance(value, Model):
            listed = listed_fields(type(value))
            return {name: allowed(getattr(value, name), listed[name]) for name in listed}
        if isinstance(value, dict):
            return {masked(key): allowed(item, reduce) for key, item in value.items()}
        if isinstance(value, tuple | list):
            return [allowed(item, reduce) for item in value]
        return masked(reduce(value)) if isinstance(value, str) else value

    return result.model_validate(allowed(result, str))  # type: ignore[return-value]


@cache
def listed_fields(model: type[Model]) -> dict[str, Callable[[str], str]]:
    """Returns the model's public fields, each with the function that reduces its text."""
    listed: dict[str, Callable[[str], str]] = {}
    for name in model.model_fields:
        for owner in (base.__name__ for base in model.__mro__):
            if (owner, name) in _REDUCED:
                listed[name] = _REDUCED[owner, name]
            elif name.endswith("_bytes") or name in _AS_STORED.get(owner, "").split():
                listed.setdefault(name, str)
    return listed

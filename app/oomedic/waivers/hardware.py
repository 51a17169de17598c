"""The hardware that a platform's name, or a skip's condition, speaks of."""

import re
from collections.abc import Collection

from oomedic.waivers.waiver import Waiver

# By name, since "V1" and "T5" are no GPUs.
_GPU = re.compile(
    r"(?<![A-Za-z\d])(?:G?[ABHV][1238]00X?|H20|A10G?|A[34]0|L4|L20|L40S?|T4|MI\d{3}X?)(?![A-Za-z\d])"
)
# Every backend but CUDA, by SGLang's name for it, and the systems on which no trial runs.
_BACKENDS = {
    "amd": r"amd(?!64)|rocm|hip|mi\d\d[\dx]x?|gfx\d+",
    "npu": "npu|ascend",
    "windows": "windows|win32",
    "macos": "macos|darwin",
    **{name: name for name in ("xpu", "hpu", "tpu", "musa", "mlx", "mps", "cpu")},
}
_NEGATED = re.compile(r"\bnot [\w.]+|!= \S+")
# The compute capability of the GPUs that CI platforms are named after.
_ARCHITECTURES = {
    "sm80": "A100|A30",
    "sm86": "A10|A40",
    "sm89": "L4|L20|L40",
    "sm90": "H20|H100|H200|H800|GH200",
    "sm100": "B100|B200|GB200",
    "sm103": "B300|GB300",
    "sm120": "RTX_?PRO_?6000|RTX_?50[6-9]0",
}


def gpus_in(text: str) -> list[str]:
    return list(dict.fromkeys(_GPU.findall(text)))


def backends_in(text: str) -> list[str]:
    """Those other than CUDA. `not is_rocm()` names none."""
    words = _NEGATED.sub("", text).lower()
    return [
        name
        for name, pattern in _BACKENDS.items()
        if re.search(rf"(?<![a-z])(?:{pattern})(?![a-z])", words)
    ]


def holds_on(waiver: Waiver, platforms: Collection[str]) -> bool:
    """CI takes a stage's name up to its first hyphen for the platform, and compares it exactly."""
    return waiver.platform in {None, *platforms, *(name.partition("-")[0] for name in platforms)}


def on_its_architecture(waiver: Waiver, platforms: Collection[str]) -> str | None:
    """The platform whose name shows that its GPU is of the waiver's `sm<N>`, or of its backend."""
    if waiver.platform in _BACKENDS:
        return next((name for name in platforms if waiver.platform in backends_in(name)), None)
    gpus = _ARCHITECTURES.get(waiver.platform or "")
    pattern = rf"(?i)(?<![a-z\d])(?:{gpus})(?!\d)"
    named = (name for name in platforms if re.search(pattern, name.partition("-")[0]))
    return next(named, None) if gpus else None

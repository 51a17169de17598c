"""The base of every value that is stored or crosses a process boundary."""

from pydantic import BaseModel, ConfigDict, ValidationError


class Model(BaseModel):
    """Immutable. Unknown keys are ignored, so that an older reader opens a newer record."""

    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


def explain(error: ValidationError) -> str:
    """One line that names each faulty key, without echoing values, which may be secrets."""
    faults = []
    for fault in error.errors():
        key = ".".join(map(str, fault["loc"]))
        message = fault["msg"].removeprefix("Value error, ")
        faults.append(f"{key}: {message}" if key else message)
    return "; ".join(faults)

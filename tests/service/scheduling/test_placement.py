import pytest

from oomedic.config import parse_config
from oomedic.errors import InputError
from oomedic_service.scheduling.placement import Place, place_job

PLATFORMS = parse_config(b"""
[[platforms]]
name = "DGX_H100"
labels = ["h100", "8-gpu"]
tag = "dgx"
[[platforms]]
name = "H100"
labels = ["self-hosted", "H100"]
[[platforms]]
name = "L4"
job = "models [l4]*"
""").platforms


@pytest.mark.parametrize(
    ("job", "place"),
    [
        ({"labels": ["self-hosted", "8-gpu", "h100"]}, Place("DGX_H100", "dgx")),
        ({"labels": ["self-hosted", "h100", "linux"]}, Place("H100", "h100")),
        ({"job": "models [l4] 2/8"}, Place("L4", "l4")),
        ({"job": "models l"}, Place(None, "")),
        ({"labels": ["Self-Hosted", "X64", "b200", "GPU"]}, Place(None, "b200,gpu")),
        ({"stage": "DGX_H100-4_GPUs-1", "job": "models [l4]"}, Place("DGX_H100", "dgx")),
        ({"stage": "B300-1"}, Place(None, "")),
        ({"named": "B300", "job": "models [l4]"}, Place("B300", "b300")),
    ],
)
def test_a_job_finds_its_place(job, place):
    assert place_job(PLATFORMS, **job) == place


def test_an_actions_platform_must_say_where_it_runs():
    with pytest.raises(InputError, match="needs labels or a tag"):
        parse_config(b'[[platforms]]\nname = "L4"\nrunner = "actions"\n')

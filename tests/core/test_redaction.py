import random
import string

import pytest

from oomedic.redaction import one_line, redact

FILL = "a1B2c3D4e5" * 4
# Put together here, so that no scanner takes this file for a leak.
TOKENS = [
    "gh" + f"p_{FILL}",
    "gh" + f"s_12345_eyJhbGciOi.{FILL}-x.{FILL}_y",
    "github" + f"_pat_{FILL}_{FILL}",
    "hf" + f"_{FILL}",
    "nvapi" + f"-{FILL}",
    "bkua" + f"_{FILL}",
    "AKIA" + "ABCDEFGH23456789",
    "eyJhbGciOiJSUzI1" + f".{FILL}.{FILL}",
]


@pytest.mark.parametrize("token", TOKENS)
def test_a_token_is_masked_whole(token):
    assert redact(f"sent ({token}) to the hub") == "sent (REDACTED) to the hub"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("https://ci:hunter@2@git.example/a@b", "https://REDACTED@git.example/a@b"),
        ("redis://:hunter2@cache:6379", "redis://REDACTED@cache:6379"),
        ("Authorization: Basic dXNlcjpwYXNz", "Authorization: Basic REDACTED"),
        ("{'authorization': 'Bearer abc.def'}", "{'authorization': 'Bearer REDACTED'}"),
        ("HF_TOKEN=opaque pytest", "HF_TOKEN=REDACTED pytest"),
        ('{"api_key": "opaque"}', '{"api_key": "REDACTED"}'),
        ("DB_PASSWORD: opaque", "DB_PASSWORD: REDACTED"),
        ("{'api_key': ['opaque']}", "{'api_key': ['REDACTED']}"),
        ("api_key: opaque", "api_key: REDACTED"),
        ("curl -sS -u ci:opaque https://a", "curl -sS -u ci:REDACTED https://a"),
        ("SIGNING_KEY=opaque MYSQL_PWD=opaque", "SIGNING_KEY=REDACTED MYSQL_PWD=REDACTED"),
        ("DB_PASSWORD=a&opaque, next", "DB_PASSWORD=REDACTED, next"),
        ("['serve', '--api-key', 'opaque']", "['serve', '--api-key', 'REDACTED']"),
        ("https://ci.example/1?token=opaque&a=1", "https://ci.example/1?token=REDACTED&a=1"),
        ("serve --api-key opaque --port 1", "serve --api-key REDACTED --port 1"),
        (
            "https://blob.example/log?sv=1&sig=a%2Bb&x=1",
            "https://blob.example/log?sv=1&sig=REDACTED&x=1",
        ),
        ('File "/home/jo.doe/src/a.py"', 'File "~/src/a.py"'),
        ("/mnt/nfs/home/jo/a.py /Users/jo/b.py /root/c.py", "~/a.py ~/b.py ~/c.py"),
        (r"C:\Users\jo\a.py", r"~\a.py"),
        ("/tmp/pytest-of-jo/pytest-1", "/tmp/pytest-of-user/pytest-1"),
        (
            "a -----BEGIN RSA PRIVATE" + " KEY-----\nMII\n-----END RSA PRIVATE KEY----- b",
            "a REDACTED b",
        ),
        ("-----BEGIN PRIVATE" + " KEY-----\nMIIcut", "REDACTED"),
    ],
)
def test_credentials_and_home_paths_are_masked(text, expected):
    assert redact(text) == expected
    assert redact(expected) == expected


@pytest.mark.parametrize(
    "text",
    [
        "max_num_tokens=8192 TRTLLM_DEEP_EP_TOKEN_LIMIT=256 --max-total-token 4096",
        "kv size per token: 73728, bytes_per_token=32768",
        "tests/home/test_page.py::test_root[/rooted/x]",
        "test_a.py::test_decode[eos_token=True-multi_token=fp8]",
        "commit 3f212e0c5bd28fffc43fd5cb in task-queue-with-a-very-long-name-of-many-words",
        "https://github.example/acme/engine/blob/main/a@b.py",
    ],
)
def test_what_a_reviewer_needs_stays(text):
    assert redact(text) == text


def test_known_secrets_are_masked_also_inside_a_url():
    assert redact("a p@ss word, p%40ss%20word, on", ["p@ss word", "on", ""]) == (
        "a REDACTED, REDACTED, on"
    )


def test_no_telling_piece_of_a_known_secret_stays():
    chance = random.Random(9)
    for _ in range(300):
        secret = "".join(chance.choices(string.ascii_letters + string.digits, k=40))
        start, length, end = chance.randrange(28), chance.randrange(12, 40), chance.randrange(4, 13)
        text = f"- {secret[start : start + length]}. '{secret[:end]}...{secret[-end:]}'"
        assert redact(text, [secret]) == "- REDACTED. 'REDACTED...REDACTED'"


def test_a_secret_address_costs_no_other_address_its_words():
    secret = "postgresql://oomedic:lets-the-service-in@127.0.0.1/oomedic"
    text = "http://127.0.0.1/oomedic runs the service on postgresql"
    assert redact(f"{text} {secret} lets-the-service-in", [secret]) == f"{text} REDACTED REDACTED"


def test_colour_cannot_hide_a_token():
    assert one_line(f"gh\x1b[1mp_{FILL}\x1b[0m\r\n\u202eok\ud800") == "REDACTED ok"

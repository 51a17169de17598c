import pytest

from oomedic.errors import InputError
from oomedic_service.settings import ENV_FILE, load_settings


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("OOMEDIC_HOME", str(tmp_path))
    return tmp_path


def test_lists_sizes_and_commands_are_read_as_a_person_writes_them(monkeypatch, home):
    monkeypatch.setenv("OOMEDIC_REPOSITORIES", "NVIDIA/TensorRT-LLM, a/b,")
    monkeypatch.setenv("OOMEDIC_MEMORY_LIMIT", "2 GiB")
    monkeypatch.setenv("OOMEDIC_WRAPPER", "srun --comment 'two words'")
    monkeypatch.setenv("OOMEDIC_DATABASE_URL", "")
    settings = load_settings(tags="gpu,h100", wrapper=None)
    assert settings.watched("nvidia/tensorrt-llm") == "NVIDIA/TensorRT-LLM"
    assert settings.watched("nvidia/other") is None
    assert (settings.memory_limit, settings.tags) == (2**31, ("gpu", "h100"))
    assert settings.wrapper == ("srun", "--comment", "two words")
    assert settings.database == f"sqlite:///{home}/oomedic.db"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "latin-1"])
def test_the_file_gives_what_the_environment_does_not(monkeypatch, home, encoding):
    lines = "OOMEDIC_WEBHOOK_SECRET=from-file\r\n\r\n# café\r\nOOMEDIC_DRY_RUN=1\r\nOTHER=1\r\n"
    (home / ENV_FILE).write_bytes(lines.encode(encoding))
    monkeypatch.setenv("OOMEDIC_DRY_RUN", "no")
    settings = load_settings()
    assert (settings.webhook_secret.get_secret_value(), settings.dry_run) == ("from-file", False)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("OOMEDIC_REPOSITORIES", "https://example.test/a/b"),
        ("OOMEDIC_REPOSITORIES", "a/.."),
        ("OOMEDIC_MEMORY_LIMIT", "plenty"),
        ("OOMEDIC_WRAPPER", "srun 'open"),
        ("OOMEDIC_PUBLIC_URL", "example.test"),
        ("OOMEDIC_GITHUB_API_URL", "http://127.0.0.1:port"),
        ("OOMEDIC_RUNNER_NAME", "two words"),
        ("OOMEDIC_LEASE_SECONDS", "0"),
        ("OOMEDIC_LEASE_SECONDS", "inf"),
    ],
)
def test_a_bad_value_names_its_variable(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=f"^{name}: "):
        load_settings()


def test_space_around_a_secret_is_no_part_of_it(monkeypatch):
    monkeypatch.setenv("OOMEDIC_WEBHOOK_SECRET", "from a file\n")
    monkeypatch.setenv("OOMEDIC_DASHBOARD_TOKEN", " ")
    settings = load_settings()
    assert settings.webhook_secret.get_secret_value() == "from a file"
    assert settings.dashboard_token is None


def test_one_message_names_all_that_is_missing():
    with pytest.raises(
        InputError, match=r"WEBHOOK_SECRET, OOMEDIC_DASHBOARD_TOKEN, .*GITHUB_TOKEN"
    ):
        load_settings().require("webhook_secret", "dashboard_token", github=True)
    with pytest.raises(InputError, match="OOMEDIC_GITHUB_APP_KEY"):
        load_settings(github_app_id="7", github_token="t").require(github=True)


def test_an_app_key_is_its_text_or_its_file(home):
    pem = "-----BEGIN KEY-----\nabc\n"
    (home / "key.pem").write_text(pem)
    for given in (pem, pem.replace("\n", "\\n"), str(home / "key.pem")):
        assert load_settings(github_app_key=given).github_app_pem().split() == pem.split()
    with pytest.raises(InputError, match="not a whole, unencrypted private key"):
        load_settings(github_app_key=pem).check_app_key()
    with pytest.raises(InputError, match="OOMEDIC_GITHUB_APP_KEY"):
        load_settings(github_app_key=str(home / "absent.pem")).github_app_pem()


@pytest.mark.parametrize("in_file", [False, True])
@pytest.mark.parametrize(
    ("typed", "nearest"),
    [
        ("OOMEDIC_DRYRUN", "OOMEDIC_DRY_RUN"),
        ("oomedic_repository", "OOMEDIC_REPOSITORIES"),
        ("OOMEDC_DRY_RUN", "OOMEDIC_DRY_RUN"),
        ("OOMEDIC_TAG", "OOMEDIC_TAGS"),
    ],
)
def test_a_mistyped_name_is_refused_with_the_nearest(monkeypatch, home, in_file, typed, nearest):
    if in_file:
        (home / ENV_FILE).write_text(f"{typed}=true\n")
    else:
        monkeypatch.setenv(typed, "true")
    with pytest.raises(InputError, match=f"^{typed.upper()}, in .* the nearest is {nearest}$"):
        load_settings()


def test_the_variables_of_other_commands_and_of_kubernetes_are_not_mistakes(monkeypatch):
    for name, value in {
        "OOMEDIC_URL": "https://oomedic.example",
        "OOMEDIC_PORT": "tcp://10.0.0.1:8000",
        "OOMEDIC_REDIS_SERVICE_HOST": "10.0.0.2",
        "OOMEDIC_PORT_8000_TCP_ADDR": "10.0.0.1",
        "GITHUB_TOKEN": "the job's",
    }.items():
        monkeypatch.setenv(name, value)
    assert load_settings().github_token is None
    monkeypatch.setenv("OOMEDIC_PORT", "8000")
    with pytest.raises(InputError, match="OOMEDIC_PORT, in the environment"):
        load_settings()


@pytest.mark.parametrize(
    ("written", "secret"),
    [("'ab${c}d'", "ab${c}d"), ("ab$cd", "ab$cd"), ('"a${PART}d" # why', "abcd"), ("a#b", "a#b")],
)
def test_a_value_in_the_file_is_read_as_written(monkeypatch, home, written, secret):
    monkeypatch.setenv("PART", "bc")
    (home / ENV_FILE).write_text(f"export OOMEDIC_WEBHOOK_SECRET = {written}\n")
    assert load_settings().webhook_secret.get_secret_value() == secret


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("OOMEDIC_DRY_RUN true", "NAME=value"),
        ("OOMEDIC_DRY_RUN", "NAME=value"),
        ("OOMEDIC_WEBHOOK_SECRET='open", "NAME=value"),
        ("OOMEDIC_WEBHOOK_SECRET=ab${c}d", "single quotes"),
    ],
)
def test_a_line_that_would_be_misread_is_refused(home, line, cause):
    (home / ENV_FILE).write_text(f"OOMEDIC_TAGS=gpu\n\n{line}\n")
    with pytest.raises(InputError, match=f"line 3: .*{cause}"):
        load_settings()


def test_only_a_variable_that_names_its_unit_takes_a_bare_number(monkeypatch):
    monkeypatch.setenv("OOMEDIC_MAX_LOG_BYTES", "1000")
    assert load_settings().max_log_bytes == 1000
    monkeypatch.setenv("OOMEDIC_MEMORY_LIMIT", "80")
    with pytest.raises(InputError, match="OOMEDIC_MEMORY_LIMIT: '80' needs its unit"):
        load_settings()

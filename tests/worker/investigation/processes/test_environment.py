from oomedic_worker.investigation.processes.environment import clean_environment

SECRETS = {
    "OOMEDIC_HOME": "/srv/oomedic",
    "oomedic_github_token": "x",
    "GITHUB_TOKEN": "x",
    "GITHUB_ENV": "/runner/env",
    "GH_ENTERPRISE_TOKEN": "x",
    "ACTIONS_RUNTIME_TOKEN": "x",
    "ACTIONS_ID_TOKEN_REQUEST_URL": "x",
    "CELERY_BROKER_URL": "redis://queue",
    "DATABASE_URL": "postgresql://db",
    "PGPASSWORD": "x",
    "AWS_SECRET_ACCESS_KEY": "x",
    "AWS_ACCESS_KEY_ID": "x",
    "BUILDKITE_AGENT_ACCESS_TOKEN": "x",
    "HF_TOKEN": "x",
    "NGC_KEY": "x",
    "SSH_AUTH_SOCK": "/run/agent",
    "GIT_CONFIG_VALUE_0": "Authorization: basic x",
    "MIRROR": "https://bot:hunter2@mirror.example/simple",
    "APP": "-----BEGIN RSA PRIVATE KEY-----",
}
SETTINGS = {
    "TRTLLM_DEEP_EP_TOKEN_LIMIT": "8192",
    "MAX_NUM_TOKENS": "8192",
    "EXPERTS_PER_TOKEN": "8",
    "TOKENIZERS_PARALLELISM": "false",
    "LLM_MODELS_ROOT": "/models",
    "LD_LIBRARY_PATH": "/usr/local/cuda/lib64",
    "HF_ENDPOINT": "http://mirror.example:8080/a@b",
    "GITHUB_ACTIONS": "true",
}


def test_secrets_are_withheld_unless_passed_and_settings_stay(monkeypatch):
    for name, value in (SECRETS | SETTINGS).items():
        monkeypatch.setenv(name, value)
    environment = clean_environment(["HF_TOKEN"])
    assert environment.keys() & SECRETS.keys() == {"HF_TOKEN"}
    assert {name: environment.get(name) for name in SETTINGS} == SETTINGS

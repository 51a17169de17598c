from oomedic_worker.investigation.processes.environment import clean_environment
from oomedic_worker.investigation.runner import Runner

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
    "GITHUB_TOKEN_RO": "x",
    "HF_TOKEN_READ": "x",
    "TIKTOKEN_API_KEY": "x",
    "NEXUS_CREDS": "x",
    "NEXUS_PSW": "open sesame",
    "NEXUS": "ci:open sesame",
    "MYSQL_PWD": "x",
    "AZURE_STORAGE_CONNECTION_STRING": "x",
    "npm_config__authToken": "x",
    "DEPLOY_KEY_2024": "x",
    "VAULT_PIN_KEY": "123456",
    "REMOTE": "https://opaque@git.example/a.git",
    "STORE": "Endpoint=x;AccountKey=abc==",
    "EXTRA_ARGS": "--api-key opaque",
    "COPY": "it is the services own",
    "WANDB": "3f212e0c5bd28fffc43fd5cb3f212e0c5bd28fff",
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
    "GITHUB_SHA": "3f212e0c5bd28fffc43fd5cb3f212e0c5bd28fff",
    "HF_HUB_DISABLE_IMPLICIT_TOKEN": "true",
    "CUDA_VISIBLE_DEVICES": "GPU-8932f937-d72c-4106-c12f-20bd9faed9f6",
    "PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:128,expandable_segments:True",
    "VLLM_ATTENTION_BACKEND": "FLASH_ATTN",
    "TORCH_CUDA_ARCH_LIST": "8.0;9.0+PTX",
    "NCCL_IB_PKEY": "32767",
    "ARCHITECTURE": "Qwen3MoeForCausalLMWithValueHead",
    "PWD": "/work",
    "OLDPWD": "/",
    "TIKTOKEN_CACHE_DIR": "/models/encodings",
    "SGLANG_INIT_NEW_TOKEN_RATIO": "0.7",
    "SGLANG_SIMULATE_ACC_TOKEN_MODE": "fixed",
    "VLLM_SHARED_EXPERTS_STREAM_TOKEN_THRESHOLD": "4096",
}


def test_secrets_are_withheld_unless_passed_and_settings_stay(monkeypatch):
    for name, value in (SECRETS | SETTINGS).items():
        monkeypatch.setenv(name, value)
    environment = clean_environment(Runner(pass_env=("HF_TOKEN",), secrets=("the services own",)))
    assert environment.keys() & SECRETS.keys() == {"HF_TOKEN"}
    assert {name: environment.get(name) for name in SETTINGS} == SETTINGS

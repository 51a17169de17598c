# Copy .env.example to .env and fill it in. See docs/docker.md.
name: oomedic

x-settings: &settings
  OOMEDIC_DATABASE_URL: postgresql+psycopg://oomedic:${POSTGRES_PASSWORD:?set it in .env}@postgres/oomedic
  OOMEDIC_BROKER_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-oomedic: &oomedic
  image: oomedic
  build: .
  pull_policy: build
  env_file:
    - path: .env
      required: false
  environment: *settings
  depends_on:
    postgres:
      condition: service_healthy
    redis:
      condition: service_healthy
  # Reaps what a killed trial leaves behind.
  init: true
  restart: unless-stopped
  # Longer than a worker takes to hand its work back.
  stop_grace_period: 40s
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  web:
    <<: *oomedic
    command: [serve, --host, 0.0.0.0, --port, "8000", --no-worker]
    ports: ["${WEB_ADDRESS:-127.0.0.1:8000}:8000"]
    volumes: ["web:/var/lib/oomedic"]
    healthcheck:
      test:
        - CMD
        - python3
        - -c
        - from urllib.request import urlopen; urlopen("http://127.0.0.1:8000/healthz")
      interval: 10s
      start_period: 30s

  # Reads logs and opens pull requests. It runs no tests.
  worker:
    <<: *oomedic
    image: oomedic-worker
    command: [worker, --name, service]
    volumes: ["worker:/var/lib/oomedic"]

  # A runner: docker compose --profile gpu up
  gpu-worker:
    <<: *oomedic
    profiles: [gpu]
    image: oomedic-gpu
    build:
      context: .
      args:
        BASE: ${GPU_IMAGE:-python:3.11-slim}
    command: [worker, --name, "${GPU_RUNNER_NAME:-gpu}", --tag, "${GPU_TAG:-gpu}"]
    # A runner executes the repository's code, so it gets only the secrets that it needs.
    env_file:
      - path: gpu.env
        required: false
    environment:
      <<: *settings
      OOMEDIC_GITHUB_API_URL: ${OOMEDIC_GITHUB_API_URL:-}
      OOMEDIC_GITHUB_APP_ID: ${OOMEDIC_GITHUB_APP_ID:-}
      OOMEDIC_GITHUB_APP_KEY: ${OOMEDIC_GITHUB_APP_KEY:-}
      OOMEDIC_GITHUB_TOKEN: ${OOMEDIC_GITHUB_TOKEN:-}
      OOMEDIC_BROKER_PREFIX: ${OOMEDIC_BROKER_PREFIX:-}
      OOMEDIC_DEVICES: ${OOMEDIC_DEVICES:-}
      OOMEDIC_HIDE_SECRETS: ${OOMEDIC_HIDE_SECRETS:-}
      OOMEDIC_IDLE_WAIT_SECONDS: ${OOMEDIC_IDLE_WAIT_SECONDS:-}
      OOMEDIC_LEASE_SECONDS: ${OOMEDIC_LEASE_SECONDS:-}
      OOMEDIC_LOG_FORMAT: ${OOMEDIC_LOG_FORMAT:-}
      OOMEDIC_LOG_LEVEL: ${OOMEDIC_LOG_LEVEL:-}
      OOMEDIC_MAX_ATTEMPTS: ${OOMEDIC_MAX_ATTEMPTS:-}
      OOMEDIC_MEMORY_LIMIT: ${OOMEDIC_MEMORY_LIMIT:-}
      OOMEDIC_PASS_ENV: ${OOMEDIC_PASS_ENV:-}
      OOMEDIC_SETUP: ${OOMEDIC_SETUP:-}
      OOMEDIC_WRAPPER: ${OOMEDIC_WRAPPER:-}
    volumes: ["gpu-worker:/var/lib/oomedic"]
    # The engines' ranks talk through shared and pinned memory.
    shm_size: 16gb
    ulimits:
      memlock: -1
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              count: all
              capabilities: [gpu, compute, utility]

  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: oomedic
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    restart: unless-stopped
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, oomedic]
      interval: 3s
      retries: 20

  # It only wakes workers. The database owns the work, so Redis keeps nothing on disk.
  redis:
    image: redis:7
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    restart: unless-stopped
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 3s
      retries: 20

volumes:
  web:
  worker:
  gpu-worker:
  postgres:

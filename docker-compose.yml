# Airflow, PostgreSQL, Redis and the Coclick server around one home: the demo, unless .env names yours.
# docs/deployment.md describes it.
name: coclick

x-pipeline: &pipeline
  build: { context: ., target: pipeline }
  user: ${SHOP_OWNER:-1000:1000}
  init: true
  env_file: [{ path: .env, required: false }]
  environment: &settings
    COCLICK_EXTRA_SETTINGS: /secrets/pipeline/settings.json
  volumes:
    - ${SHOP_HOME:-shop}:/shop
    - ${SHOP_LOGS:-no-logs}:/logs:ro
    - releases:/releases
    - pipeline-secrets:/secrets/pipeline:ro

x-after-secrets: &after-secrets
  secrets: { condition: service_completed_successfully }

x-airflow: &airflow
  <<: *pipeline
  restart: unless-stopped
  depends_on:
    setup: { condition: service_completed_successfully }
  command: [coclick, airflow, --host, 0.0.0.0, --port, "8080"]
  ports: ["127.0.0.1:8080:8080"]
  stop_grace_period: 30s
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        import json, urllib.request
        parts = json.load(urllib.request.urlopen("http://127.0.0.1:8080/api/v2/monitor/health"))
        assert all(parts[part]["status"] == "healthy" for part in ("metadatabase", "scheduler", "dag_processor"))
    start_period: 5m

services:
  secrets:
    <<: *pipeline
    user: "0"
    network_mode: none
    command: [python, -m, coclick.pipeline.compose_secrets, /secrets]
    environment:
      SHOP_LOGS: ${SHOP_LOGS:-}
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
      REDIS_PASSWORD: ${REDIS_PASSWORD:-}
      SERVING_TOKEN: ${SERVING_TOKEN:-}
    volumes:
      - ${SHOP_HOME:-shop}:/shop:ro
      - pipeline-secrets:/secrets/pipeline
      - server-secrets:/secrets/server
      - postgres-secrets:/secrets/postgres
      - redis-secrets:/secrets/redis

  # It puts a home's live release where the server reads it.
  setup:
    <<: *pipeline
    command: [sh, -c, "if [ -f /shop/coclick.toml ]; then coclick step reconcile; else coclick demo /shop; fi"]
    depends_on:
      postgres: { condition: service_healthy }
      redis: { condition: service_healthy }

  airflow: *airflow

  # In place of `airflow`: docker compose --profile gpu up -d airflow-gpu server
  airflow-gpu:
    <<: *airflow
    profiles: [gpu]
    environment:
      <<: *settings
      COCLICK_TRAINING__DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  server:
    build: { context: ., target: server }
    user: ${SHOP_OWNER:-1000:1000}
    init: true
    restart: unless-stopped
    command: [coclick, serve, --host, 0.0.0.0, --port, "8000", --workers, "${SERVER_WORKERS:-2}"]
    ports: ["127.0.0.1:8000:8000"]
    env_file: [{ path: server.env, required: false }]
    environment:
      COCLICK_EXTRA_SETTINGS: /secrets/server/settings.json
    volumes: ["releases:/releases:ro", "server-secrets:/secrets/server:ro"]
    depends_on:
      <<: *after-secrets
      redis: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/readyz')"]
      start_period: 15m

  postgres:
    image: postgres:15
    restart: unless-stopped
    depends_on: *after-secrets
    environment:
      POSTGRES_USER: coclick
      POSTGRES_PASSWORD_FILE: /secrets/postgres/password
    configs: [{ source: databases, target: /docker-entrypoint-initdb.d/databases.sql }]
    volumes: ["postgres:/var/lib/postgresql/data", "postgres-secrets:/secrets/postgres:ro"]
    healthcheck:
      # Over TCP, since the temporary server that initialises the databases listens only on a Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, coclick]
      interval: 5s
      start_period: 1m

  redis:
    image: redis:7
    restart: unless-stopped
    depends_on: *after-secrets
    command: [redis-server, /etc/redis.conf]
    configs: [{ source: redis, target: /etc/redis.conf }]
    volumes: ["redis:/data", "redis-secrets:/secrets/redis:ro"]
    healthcheck:
      test: [CMD, sh, -c, 'REDISCLI_AUTH="$$(cat /secrets/redis/password)" redis-cli -e -p 6379 ping']
      interval: 5s
      start_period: 1m

configs:
  databases:
    content: CREATE DATABASE airflow;
  redis:
    content: |
      include /secrets/redis/password.conf
      appendonly yes
      maxmemory-policy noeviction

volumes:
  shop:
  no-logs:
  releases:
  postgres:
  redis:
  pipeline-secrets:
  server-secrets:
  postgres-secrets:
  redis-secrets:

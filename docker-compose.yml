# Airflow, PostgreSQL, Redis and the Coclick server around one home. docs/deployment.md says how to write .env.
name: coclick

x-coclick: &coclick
  build: .
  user: ${SHOP_OWNER:?set it in .env to the uid:gid that owns the home}
  init: true
  restart: unless-stopped
  volumes:
    - ${SHOP_HOME:?set it in .env to the folder with coclick.toml}:/shop
    - ${SHOP_LOGS:?set it in .env to the folder with clicks/}:/logs:ro
  depends_on:
    postgres: { condition: service_healthy }
    redis: { condition: service_healthy }

x-store: &store
  COCLICK_ONLINE_STORE: redis://:${REDIS_PASSWORD:?set it in .env}@redis:6379/0

x-pipeline: &pipeline
  <<: *store
  COCLICK_LOGS__PATH: /logs
  COCLICK_DATABASE: postgresql://coclick:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/coclick
  COCLICK_AIRFLOW__DATABASE: postgresql://coclick:${POSTGRES_PASSWORD:?set it in .env}@postgres:5432/airflow

x-airflow: &airflow
  <<: *coclick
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
  airflow:
    <<: *airflow
    environment: *pipeline

  # In place of `airflow`: docker compose --profile gpu up -d airflow-gpu server
  airflow-gpu:
    <<: *airflow
    profiles: [gpu]
    environment:
      <<: *pipeline
      COCLICK_TRAINING__DEVICE: cuda
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

  server:
    <<: *coclick
    command: [coclick, serve, --host, 0.0.0.0, --port, "8000", --workers, "${SERVER_WORKERS:-2}"]
    ports: ["127.0.0.1:8000:8000"]
    environment:
      <<: *store
      COCLICK_SERVING__TOKEN: ${SERVING_TOKEN:?set it in .env}
    healthcheck:
      test: [CMD, python, -c, "import urllib.request; urllib.request.urlopen('http://127.0.0.1:8000/healthz')"]
      start_period: 1m

  postgres:
    image: postgres:15
    restart: unless-stopped
    environment:
      POSTGRES_USER: coclick
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    configs: [{ source: databases, target: /docker-entrypoint-initdb.d/databases.sql }]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # Over TCP, since the temporary server that initialises the databases listens only on a Unix socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --port, "5432", --username, coclick]
      interval: 5s
      start_period: 1m

  redis:
    image: redis:7
    restart: unless-stopped
    command: [redis-server, /etc/redis.conf]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    configs: [{ source: redis, target: /etc/redis.conf }]
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, -e, -p, "6379", ping]
      interval: 5s
      start_period: 1m

configs:
  databases:
    content: CREATE DATABASE airflow;
  redis:
    content: |
      requirepass ${REDIS_PASSWORD:?set it in .env}
      appendonly yes
      maxmemory-policy noeviction

volumes:
  postgres:
  redis:

# The whole pipeline on one machine: see docs/deployment.md. Passwords come from .env.

x-database: &database
  TALENT_SYNC_DATABASE_URL: postgresql://talent_sync:${POSTGRES_PASSWORD:?set it in .env}@postgres/talent_sync
  TALENT_SYNC_NEWS_DATABASE_URL: ${TALENT_SYNC_NEWS_DATABASE_URL:-}
x-redis: &redis
  TALENT_SYNC_REDIS_URL: redis://:${REDIS_PASSWORD:?set it in .env}@redis/0
x-kafka: &kafka
  TALENT_SYNC_KAFKA_BOOTSTRAP_SERVERS: kafka:19092
# An empty setting counts as not set.
x-tuning: &tuning
  TALENT_SYNC_SCHEMA_REGISTRY_URL: ${TALENT_SYNC_SCHEMA_REGISTRY_URL:-}
  TALENT_SYNC_SCHEMA_REGISTRY_OPTIONS: ${TALENT_SYNC_SCHEMA_REGISTRY_OPTIONS:-}
  TALENT_SYNC_PHONE_REGION: ${TALENT_SYNC_PHONE_REGION:-}
  TALENT_SYNC_IGNORED_EVENT_TYPES: ${TALENT_SYNC_IGNORED_EVENT_TYPES:-}
  TALENT_SYNC_ENUM_NUMBERS: ${TALENT_SYNC_ENUM_NUMBERS:-}
  TALENT_SYNC_ENVELOPE: ${TALENT_SYNC_ENVELOPE:-}
  TALENT_SYNC_TASK_SIZE: ${TALENT_SYNC_TASK_SIZE:-}
  TALENT_SYNC_WORKER_CONCURRENCY: ${TALENT_SYNC_WORKER_CONCURRENCY:-}
  TALENT_SYNC_RETRY_BASE_SECONDS: ${TALENT_SYNC_RETRY_BASE_SECONDS:-}
  TALENT_SYNC_RETRY_MAX_SECONDS: ${TALENT_SYNC_RETRY_MAX_SECONDS:-}
  TALENT_SYNC_RETRY_ATTEMPTS: ${TALENT_SYNC_RETRY_ATTEMPTS:-}
  TALENT_SYNC_MASS_CHANGE_LIMIT: ${TALENT_SYNC_MASS_CHANGE_LIMIT:-}
  TALENT_SYNC_RETENTION_DAYS: ${TALENT_SYNC_RETENTION_DAYS:-}
  TALENT_SYNC_JOURNAL_DAYS: ${TALENT_SYNC_JOURNAL_DAYS:-}
  OTEL_EXPORTER_OTLP_ENDPOINT: ${OTEL_EXPORTER_OTLP_ENDPOINT:-}

x-checks: &checks
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 30s

x-command: &command
  build: .
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-role: &role
  <<: *command
  init: true
  restart: unless-stopped
  stop_grace_period: 15s
  depends_on:
    migrate: {condition: service_completed_successfully}
    topics: {condition: service_completed_successfully}
    redis: {condition: service_healthy}

services:
  postgres:
    image: postgres:17.11-alpine
    restart: unless-stopped
    shm_size: 256m
    environment:
      POSTGRES_USER: talent_sync
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    # Over TCP: the server that the image starts for its first set-up listens on a socket only.
    healthcheck: {<<: *checks, test: [CMD, pg_isready, -h, 127.0.0.1, -U, talent_sync]}

  # It saves nothing: every fact is in PostgreSQL, and the sweeper sends lost tasks again.
  redis:
    image: redis:7.4.12-alpine
    restart: unless-stopped
    command: [redis-server, --save, "", --requirepass, "${REDIS_PASSWORD:?set it in .env}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?set it in .env}
    healthcheck: {<<: *checks, test: [CMD-SHELL, redis-cli ping | grep -q PONG]}

  kafka:
    image: apache/kafka:4.1.1
    restart: unless-stopped
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *checks
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:19092"]
      interval: 20s
      timeout: 20s

  migrate:
    <<: *command
    command: [migrate]
    environment: *database
    depends_on:
      postgres: {condition: service_healthy}

  topics:
    <<: *command
    command: [topics, create, --incoming]
    environment: *kafka
    depends_on:
      kafka: {condition: service_healthy}

  bridge:
    <<: *role
    command: [bridge]
    environment:
      <<: [*database, *redis, *kafka, *tuning]
    healthcheck: {<<: *checks, test: [CMD, talent-sync, alive, bridge]}

  worker:
    <<: *role
    command: [worker]
    environment:
      <<: [*database, *redis, *kafka, *tuning]
      TALENT_SYNC_DLQ_WEBHOOK_URL: ${TALENT_SYNC_DLQ_WEBHOOK_URL:-}
    healthcheck: {<<: *checks, test: [CMD, talent-sync, alive, worker]}

  beat:
    <<: *role
    command: [beat]
    environment:
      <<: [*database, *redis]
    healthcheck: {<<: *checks, test: [CMD, talent-sync, alive, beat]}

  news:
    <<: *role
    command: [news]
    environment:
      <<: [*database, *kafka, *tuning]
    healthcheck: {<<: *checks, test: [CMD, talent-sync, alive, news]}

  # It has Kafka's address for the commands that an operator runs in it, such as doctor.
  api:
    <<: *role
    command: [api, --host, 0.0.0.0]
    environment:
      <<: [*database, *redis, *kafka, *tuning]
      TALENT_SYNC_JWT_SECRET: ${TALENT_SYNC_JWT_SECRET:-}
      TALENT_SYNC_PUBLIC_URL: ${TALENT_SYNC_PUBLIC_URL:-}
      TALENT_SYNC_OIDC_ISSUER: ${TALENT_SYNC_OIDC_ISSUER:-}
      TALENT_SYNC_OIDC_CLIENT_ID: ${TALENT_SYNC_OIDC_CLIENT_ID:-}
      TALENT_SYNC_OIDC_CLIENT_SECRET: ${TALENT_SYNC_OIDC_CLIENT_SECRET:-}
      TALENT_SYNC_OIDC_SCOPES: ${TALENT_SYNC_OIDC_SCOPES:-}
      TALENT_SYNC_OIDC_ALLOW_HTTP: ${TALENT_SYNC_OIDC_ALLOW_HTTP:-}
      TALENT_SYNC_JWKS_URL: ${TALENT_SYNC_JWKS_URL:-}
      TALENT_SYNC_JWT_ISSUER: ${TALENT_SYNC_JWT_ISSUER:-}
      TALENT_SYNC_JWT_AUDIENCE: ${TALENT_SYNC_JWT_AUDIENCE:-}
      TALENT_SYNC_JWT_PERMISSIONS_CLAIM: ${TALENT_SYNC_JWT_PERMISSIONS_CLAIM:-}
      TALENT_SYNC_JWT_SCOPE_CLAIM: ${TALENT_SYNC_JWT_SCOPE_CLAIM:-}
      TALENT_SYNC_JWT_ACTOR_CLAIM: ${TALENT_SYNC_JWT_ACTOR_CLAIM:-}
      TALENT_SYNC_FLOWER_URL: http://127.0.0.1:5555
    ports: ["127.0.0.1:8000:8000"]
    healthcheck: {<<: *checks, test: [CMD, talent-sync, alive, api]}

  flower:
    <<: *role
    command: [flower, --host, 0.0.0.0]
    environment:
      <<: *redis
      TALENT_SYNC_FLOWER_PASSWORD: ${TALENT_SYNC_FLOWER_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:5555:5555"]
    healthcheck: {<<: *checks, test: [CMD, talent-sync, alive, flower]}

  prometheus:
    image: prom/prometheus:v3.5.0
    profiles: [monitoring]
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./monitoring:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck: {<<: *checks, test: [CMD, wget, -q, --spider, "http://127.0.0.1:9090/-/healthy"]}

  grafana:
    image: grafana/grafana:12.1.1
    profiles: [monitoring]
    restart: unless-stopped
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?set it in .env}
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./monitoring/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./monitoring/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck: {<<: *checks, test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]}

volumes:
  postgres:
  kafka:
  prometheus:
  grafana:

# One machine's worth of everything. Ports are published on loopback only. See docs/deployment.md.
name: graphtide

services:
  kafka:
    image: apache/kafka:4.1.2
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_SHARE_COORDINATOR_STATE_TOPIC_MIN_ISR: 1
      KAFKA_LOG_RETENTION_MS: -1 # a rebuild reads the inputs from their start
      KAFKA_OFFSETS_RETENTION_MINUTES: 525600
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: ["CMD", "/opt/kafka/bin/kafka-cluster.sh", "cluster-id", "--bootstrap-server", "kafka:19092"]
      interval: 10s
      timeout: 20s
      retries: 12

  registry:
    image: confluentinc/cp-schema-registry:8.0.0
    restart: unless-stopped
    ports: ["127.0.0.1:8081:8081"]
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_LISTENERS: http://0.0.0.0:8081
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: PLAINTEXT://kafka:19092
    depends_on:
      kafka: { condition: service_healthy }

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: graphtide
      POSTGRES_PASSWORD: ${DATABASE_PASSWORD:?Set DATABASE_PASSWORD in deploy/.env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "graphtide"]
      interval: 5s
      retries: 12

  worker:
    image: graphtide:0.2.0
    build: { context: .., dockerfile: deploy/Dockerfile }
    restart: unless-stopped
    deploy: { replicas: 2 }
    stop_grace_period: 60s # for the last snapshot
    ports: ["127.0.0.1:6066-6069:6066"]
    environment:
      GRAPHTIDE_KAFKA__BOOTSTRAP: kafka:19092
      GRAPHTIDE_REGISTRY__URL: http://registry:8081
      GRAPHTIDE_DATABASE_URL: postgresql+psycopg://graphtide@postgres/graphtide
      PGPASSWORD: ${DATABASE_PASSWORD:?Set DATABASE_PASSWORD in deploy/.env}
      GRAPHTIDE_WEB__TOKEN: ${DASHBOARD_TOKEN:?Set DASHBOARD_TOKEN in deploy/.env}
      GRAPHTIDE_SHARDS: 4
    depends_on:
      kafka: { condition: service_healthy }
      postgres: { condition: service_healthy }
      registry: { condition: service_started }

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]

volumes:
  kafka:
  postgres:
  prometheus:

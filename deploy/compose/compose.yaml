# The whole stack on one machine; see docs/deployment.md. Ports are published on loopback. No password has a default.
# These commands start it. They have not been run, since the tests have no Docker:
#   printf 'S3_SECRET=%s\nPOSTGRES_PASSWORD=%s\n' "$(openssl rand -hex 16)" "$(openssl rand -hex 16)" > .env
#   docker compose up --build --detach
#   docker compose exec dagster lakehouse demo
name: lakehouse

x-s3: &s3
  AWS_ACCESS_KEY_ID: lakehouse
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET in .env}
  AWS_REGION: us-east-1
  AWS_DEFAULT_REGION: us-east-1
  AWS_ENDPOINT_URL: http://s3:8333
  AWS_EC2_METADATA_DISABLED: "true"

x-lakehouse: &lakehouse
  build: {context: ../.., dockerfile: deploy/Dockerfile}
  image: lakehouse
  environment:
    <<: *s3
    POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
  volumes:
    - ./lakehouse.yaml:/project/lakehouse.yaml:ro
    - runtime:/project/.lakehouse

services:
  postgres:
    image: postgres:17
    command: [postgres, -c, wal_level=logical]
    environment:
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set POSTGRES_PASSWORD in .env}
      POSTGRES_DB: dagster
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck: {test: [CMD, pg_isready, -h, 127.0.0.1], interval: 2s, retries: 30}

  kafka:
    image: apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://:19092,OUTSIDE://:9092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,OUTSIDE://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]

  connect:
    image: quay.io/debezium/connect:3.6
    environment:
      BOOTSTRAP_SERVERS: kafka:19092
      GROUP_ID: connect
      CONFIG_STORAGE_TOPIC: _connect_configs
      OFFSET_STORAGE_TOPIC: _connect_offsets
      STATUS_STORAGE_TOPIC: _connect_status
    ports: ["127.0.0.1:8083:8083"]
    depends_on: [kafka, postgres]

  registry:
    image: confluentinc/cp-schema-registry:8.0.0
    environment:
      SCHEMA_REGISTRY_HOST_NAME: registry
      SCHEMA_REGISTRY_KAFKASTORE_BOOTSTRAP_SERVERS: kafka:19092
    ports: ["127.0.0.1:8081:8081"]
    depends_on: [kafka]
    restart: on-failure

  s3:
    image: chrislusf/seaweedfs:4.18
    command: [server, -dir=/data, -s3, -s3.port.iceberg=0, -master.telemetry=false, -master.volumeSizeLimitMB=1024]
    environment: *s3
    ports: ["127.0.0.1:8333:8333"]
    volumes: ["s3:/data"]

  bucket:
    <<: *lakehouse
    command:
      - python
      - -c
      - "import boto3; s3 = boto3.client('s3'); s3.list_buckets()['Buckets'] or s3.create_bucket(Bucket='lake')"
    depends_on: [s3]
    restart: on-failure

  # Hive 2.3's metastore, which is among Spark's jars.
  metastore:
    <<: *lakehouse
    command:
      - bash
      - -c
      - >-
        exec java -Xmx512m -Dlog4j.configurationFile=/metastore/log4j2.properties
        -cp "/metastore:/usr/local/lib/python3.11/site-packages/pyspark/jars/*:$$(lakehouse jars | paste -sd:)"
        org.apache.hadoop.hive.metastore.HiveMetaStore -p 9083
    volumes: ["./metastore:/metastore:ro", "metastore:/home/lakehouse"]

  trino:
    image: trinodb/trino:434
    environment: *s3
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./trino/catalog:/etc/trino/catalog:ro", "./trino:/rules:ro"]
    depends_on: [metastore]

  dagster:
    <<: *lakehouse
    # Inside the container. The port below is on loopback.
    command: [lakehouse, up, --wait, --host, 0.0.0.0, --port, "3000"]
    init: true
    ports: ["127.0.0.1:3000:3000", "127.0.0.1:9464:9464"]
    depends_on:
      postgres: {condition: service_healthy}
      bucket: {condition: service_completed_successfully}
      kafka: {condition: service_started}
      metastore: {condition: service_started}

volumes: {postgres: {}, kafka: {}, s3: {}, metastore: {}, runtime: {}}

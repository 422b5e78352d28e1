# One Kafka broker, a week of generated payments, and a job on them with its page at http://localhost:8080.
name: samestream

x-samestream: &samestream
  build: { context: .., dockerfile: deploy/Dockerfile }

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    volumes: ["kafka:/var/lib/kafka/data"]

  # It waits for the broker, and does nothing if it has run before.
  payments:
    <<: *samestream
    command: [run, /jobs/topic.sql]
    environment: { KAFKA: "kafka:9092" }
    volumes: ["../examples/tutorial:/jobs:ro", "payments:/data"]
    depends_on: [kafka]

  risk:
    <<: *samestream
    command: [run, /jobs/risk.sql, --listen, "0.0.0.0:8080"]
    environment:
      KAFKA: kafka:9092
      SAMESTREAM_TOKEN: ${SAMESTREAM_TOKEN:?set it to 16 or more random characters}
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["./risk.sql:/jobs/risk.sql:ro", "risk:/data"]
    depends_on:
      payments: { condition: service_completed_successfully }
    restart: on-failure
    # For the last checkpoint.
    stop_grace_period: 2m

volumes: { kafka: {}, payments: {}, risk: {} }

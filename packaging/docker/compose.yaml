# Three brokers: docker compose --file packaging/docker/compose.yaml up --build
# Clients on the host use 127.0.0.1:19092, and other containers use stave-1:9092.
name: stave

x-broker: &broker
  build:
    context: ../..
    dockerfile: packaging/docker/Dockerfile
  restart: unless-stopped
  # Docker's own profile blocks io_uring_setup, io_uring_enter and io_uring_register.
  security_opt:
    - seccomp=./seccomp.json
    - no-new-privileges:true
  cap_drop: [ALL]
  ulimits:
    memlock: -1
    nofile: 65536

x-settings: &settings
  STAVE_CONTROLLER_QUORUM_VOTERS: 1@stave-1:9093,2@stave-2:9093,3@stave-3:9093
  STAVE_LISTENERS: CONTAINERS://:9092,HOST://:9094,CONTROLLER://:9093
  STAVE_LISTENER_SECURITY_PROTOCOL_MAP: CONTAINERS:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
  STAVE_LOG_DIRS: /var/lib/stave
  STAVE_METRICS_LISTENER: ":9404"
  # The three share one machine.
  STAVE_NUM_SHARDS: 1

services:
  stave-1:
    <<: *broker
    environment:
      <<: *settings
      STAVE_NODE_ID: 1
      STAVE_ADVERTISED_LISTENERS: CONTAINERS://stave-1:9092,HOST://127.0.0.1:19092
    ports: ["127.0.0.1:19092:9094"]
    volumes: [data-1:/var/lib/stave]

  stave-2:
    <<: *broker
    environment:
      <<: *settings
      STAVE_NODE_ID: 2
      STAVE_ADVERTISED_LISTENERS: CONTAINERS://stave-2:9092,HOST://127.0.0.1:29092
    ports: ["127.0.0.1:29092:9094"]
    volumes: [data-2:/var/lib/stave]

  stave-3:
    <<: *broker
    environment:
      <<: *settings
      STAVE_NODE_ID: 3
      STAVE_ADVERTISED_LISTENERS: CONTAINERS://stave-3:9092,HOST://127.0.0.1:39092
    ports: ["127.0.0.1:39092:9094"]
    volumes: [data-3:/var/lib/stave]

volumes:
  data-1:
  data-2:
  data-3:

# Three brokers on one machine. In this folder:
#
#   docker compose up --detach --build
#   docker compose run --rm cli cluster status
#
# One volume holds what `cauce cluster init` writes: a folder for each broker, the administrator's context, and the
# archive that the brokers share.

name: cauce

x-cauce: &cauce
  image: cauce:local
  # Only `init` builds it, and it is in no registry.
  pull_policy: never
  volumes:
    - cluster:/var/lib/cauce
  read_only: true
  tmpfs:
    - /tmp
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-broker: &broker
  <<: *cauce
  depends_on:
    init:
      condition: service_completed_successfully
  restart: unless-stopped
  stop_grace_period: 30s
  ulimits:
    nofile: 65536
  healthcheck:
    test: curl --fail --silent --show-error --cacert cluster/admin/ca.pem https://localhost:$$HTTP_PORT/health
    interval: 5s
    timeout: 3s
    start_period: 2m

services:
  # The cluster's folder appears whole or not at all, so a later run finds it and does nothing.
  init:
    <<: *cauce
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    network_mode: none
    entrypoint: [sh, -c]
    command:
      - >-
        test -d cluster || exec cauce cluster init compose --out cluster
        --broker broker-1,broker-2,broker-3
        --http localhost:7402,localhost:7412,localhost:7422

  # Only the management API is published. Other clients join this network, where the brokers' names lead somewhere.
  broker-1:
    <<: *broker
    command: [broker, --config, cluster/broker-1/broker.toml]
    environment: { HTTP_PORT: 7402 }
    ports: ["127.0.0.1:7402:7402"]

  broker-2:
    <<: *broker
    command: [broker, --config, cluster/broker-2/broker.toml]
    environment: { HTTP_PORT: 7412 }
    ports: ["127.0.0.1:7412:7412"]

  broker-3:
    <<: *broker
    command: [broker, --config, cluster/broker-3/broker.toml]
    environment: { HTTP_PORT: 7422 }
    ports: ["127.0.0.1:7422:7422"]

  # The command line, as the administrator. It depends on no broker, so that it can look at a cluster that has lost one.
  cli:
    <<: *cauce
    profiles: [cli]
    environment:
      CAUCE_CONTEXT: /var/lib/cauce/cluster/admin/context.toml
    command: [cluster, status]

volumes:
  cluster:

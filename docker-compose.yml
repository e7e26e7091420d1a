# One PE and four AMPs, each in its own container with its own volume. See docs/running.md.
#
#   export AMPHORA_PASSWORD=... AMPHORA_CLUSTER_SECRET=...
#   docker compose up --detach
#   docker compose exec pe amphora sql

# Every service builds the same image, so all but the first come from the cache, and none is pulled.
x-node: &node
  build:
    context: .
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  stop_grace_period: 20s

# The nodes share one machine here, so each gets a fixed part of it.
x-node-environment: &node-environment
  AMPHORA_CLUSTER_SECRET: ${AMPHORA_CLUSTER_SECRET:?set it to a long random string}
  AMPHORA_QUERY_MEMORY: ${AMPHORA_QUERY_MEMORY:-512MiB}

x-health: &health
  interval: 5s
  timeout: 5s
  retries: 3
  start_period: 30s

x-amp: &amp
  <<: *node
  command: [amp, --listen, "0.0.0.0:7026"]
  environment:
    <<: *node-environment
    AMPHORA_CACHE_MEMORY: ${AMPHORA_CACHE_MEMORY:-384MiB}
  healthcheck:
    <<: *health
    test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/7026"]

services:
  pe:
    <<: *node
    command: [pe, --pg-listen, "0.0.0.0:5433", --grpc-listen, "0.0.0.0:7025"]
    environment:
      <<: *node-environment
      AMPHORA_AMP: amp-0:7026,amp-1:7026,amp-2:7026,amp-3:7026
      AMPHORA_PASSWORD: ${AMPHORA_PASSWORD:?set it to the password that clients will give}
    ports:
      - "${AMPHORA_PUBLISH_PG:-127.0.0.1:5433}:5433"
      - "${AMPHORA_PUBLISH_GRPC:-127.0.0.1:7025}:7025"
    volumes: ["pe:/var/lib/amphora"]
    healthcheck:
      <<: *health
      test: [CMD, amphora, sql, --command, SELECT 1]

  amp-0:
    <<: *amp
    volumes: ["amp-0:/var/lib/amphora"]
  amp-1:
    <<: *amp
    volumes: ["amp-1:/var/lib/amphora"]
  amp-2:
    <<: *amp
    volumes: ["amp-2:/var/lib/amphora"]
  amp-3:
    <<: *amp
    volumes: ["amp-3:/var/lib/amphora"]

volumes:
  pe:
  amp-0:
  amp-1:
  amp-2:
  amp-3:

# From the repository's root: docker build --file deploy/docker/Dockerfile --tag cauce .

FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends libclang-dev && rm -rf /var/lib/apt/lists/*
WORKDIR /src
COPY . .
# The caches keep a second build from compiling RocksDB again.
RUN --mount=type=cache,target=/usr/local/cargo/registry --mount=type=cache,target=/src/target \
    cargo build --locked --release --package cauce && cp target/release/cauce /cauce

FROM debian:bookworm-slim
# The certificates are for an archive in S3, and curl is for health checks.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates curl libstdc++6 \
    && rm -rf /var/lib/apt/lists/* \
    && groupadd --gid 10001 cauce \
    && useradd --uid 10001 --gid cauce --home-dir /var/lib/cauce --no-create-home --shell /usr/sbin/nologin cauce \
    && install -d -o cauce -g cauce -m 700 /var/lib/cauce
COPY --from=build /cauce /usr/local/bin/cauce
COPY LICENSE /usr/share/doc/cauce/LICENSE
USER 10001:10001
WORKDIR /var/lib/cauce
# gRPC, other brokers, the management API and Kafka's clients
EXPOSE 7400 7401 7402 7403
ENTRYPOINT ["cauce"]
CMD ["broker", "--config", "/var/lib/cauce/broker/broker.toml"]

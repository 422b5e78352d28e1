# From the top of the checkout: docker build -f deploy/Dockerfile -t samestream .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
# With no conda here, RocksDB is compiled and linked in, so the binary needs only the system's libraries.
RUN --mount=type=cache,target=/root/.cache/samestream \
    --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/src/target \
    make build && strip -o /samestream target/release/samestream

FROM debian:bookworm-slim
RUN apt-get update \
 && apt-get install -y --no-install-recommends ca-certificates libssl3 libstdc++6 zlib1g \
 && rm -rf /var/lib/apt/lists/* \
 && install -d -o 10001 -g 10001 /data
COPY --from=build /samestream /usr/local/bin/samestream
USER 10001:10001
# A job's state is in its working directory by default. One that loses its state sends every result again.
WORKDIR /data
VOLUME /data
EXPOSE 8080
ENTRYPOINT ["samestream"]

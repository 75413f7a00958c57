# From the repository's root: docker build -f deploy/Dockerfile -t evgraft:0.1.0 .
FROM rust:1.95-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends protobuf-compiler
WORKDIR /source
COPY . .
RUN cargo build --locked --release --features etcd && strip target/release/evgraft

FROM debian:bookworm-slim
# With etcd in it, one image runs the whole farm, on the version of etcd that the fault suite uses.
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates etcd-server \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 1777 /data /cache
COPY --from=build /source/target/release/evgraft /usr/local/bin/evgraft
ENV EVGRAFT_CACHE=/cache
USER 65532:65532
EXPOSE 7070
ENTRYPOINT ["evgraft"]

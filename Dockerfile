# Both bases must be the same release of Debian, since the binary links to its glibc and OpenSSL.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
ENV CARGO_HOME=/cache/cargo CARGO_TARGET_DIR=/cache/target
# Cargo goes by modification times, so without `touch` a cache made from newer sources would be kept.
RUN --mount=type=cache,id=redflect,target=/cache,sharing=locked \
    touch src/lib.rs src/main.rs \
    && cargo build --release --locked --all-features --bin redflect \
    && install -s /cache/target/release/redflect /redflect

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /redflect /usr/local/bin/redflect
USER 65532:65532
# Off loopback the gateway needs `auth` in its config, REDFLECT_TOKEN, or --anonymous-read.
ENV REDFLECT_LISTEN=0.0.0.0:8080
EXPOSE 8080
# The check finds the gateway through REDFLECT_CONFIG and REDFLECT_LISTEN, not through arguments to `run`.
HEALTHCHECK --interval=10s --timeout=5s CMD ["redflect", "health"]
ENTRYPOINT ["redflect"]
CMD ["run"]

# Both bases must be the same release of Debian, since the binary links to its glibc and OpenSSL.
ARG BUILD_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILD_IMAGE} AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/source/target \
    cargo build --release --locked --all-features --bin redflect \
    && install -s target/release/redflect /redflect

FROM ${RUNTIME_IMAGE}
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates libssl3 \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /redflect /usr/local/bin/redflect
USER 65532:65532
# Off loopback the gateway needs `auth` in its config, REDFLECT_TOKEN, or --anonymous-read.
ENV REDFLECT_LISTEN=0.0.0.0:8080
EXPOSE 8080
# Set REDFLECT_URL if health is served elsewhere, as with http.operationsListen.
HEALTHCHECK --interval=10s --timeout=5s CMD ["redflect", "health"]
ENTRYPOINT ["redflect"]
CMD ["run"]

FROM rust:1.100-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN --mount=type=cache,target=/usr/local/cargo/registry \
    --mount=type=cache,target=/source/target,sharing=locked \
    cargo build --release --locked && cp target/release/seawall /usr/local/bin/

FROM debian:bookworm-slim
# The certificates are for TLS to the database, the shared tier and the webhook.
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -rf /var/lib/apt/lists/* \
    && install -d -m 0700 -o 65532 -g 65532 /var/lib/seawall
COPY --from=build /usr/local/bin/seawall /usr/local/bin/
COPY LICENSE-APACHE LICENSE-MIT /usr/share/doc/seawall/
# By number, so that Kubernetes can verify runAsNonRoot.
USER 65532:65532
WORKDIR /var/lib/seawall
EXPOSE 7480 7481 7482
ENTRYPOINT ["seawall"]
CMD ["serve", "--config", "/etc/seawall/seawall.toml"]

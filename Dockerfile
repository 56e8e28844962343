# See docs/installing.md for the variables that configure it.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo install --locked --path crates/tailrace --root /built && strip /built/bin/tailrace

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates \
    && rm -r /var/lib/apt/lists/* \
    && useradd --system --uid 990 --create-home --home-dir /var/lib/tailrace tailrace
COPY --from=build /built/bin/tailrace /usr/bin/
COPY packaging/docker/ /etc/tailrace/
USER 990
WORKDIR /var/lib/tailrace
VOLUME /var/lib/tailrace
ENV JAVA_OPTS="-Dflume.monitoring.type=http -Dflume.monitoring.port=41414"
EXPOSE 41414
ENTRYPOINT ["/etc/tailrace/entrypoint"]
CMD ["agent"]

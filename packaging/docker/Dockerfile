# From the project's root: docker build --file packaging/docker/Dockerfile --tag stave .
# io_uring needs the seccomp profile beside this file; compose.yaml shows how to run it.
FROM rust:1-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo build --release --locked

FROM debian:bookworm-slim
RUN useradd --system --user-group --uid 999 stave \
    && install --directory --owner stave --group stave /var/lib/stave
COPY --from=build /source/target/release/stave /usr/local/bin/stave
USER 999:999
WORKDIR /var/lib/stave
VOLUME /var/lib/stave
EXPOSE 9092
ENTRYPOINT ["stave"]
CMD ["serve"]

# The same files as `make image`, for those who build with podman, buildah or docker:
#   podman build -f Containerfile -t registry.example.com/numapod:TAG .
FROM docker.io/library/rust:1.95-slim-bookworm AS build
RUN apt-get update && apt-get install -y --no-install-recommends pkg-config libhwloc-dev libudev-dev
WORKDIR /src
COPY . .
RUN cargo build --release --locked -p numapod && scripts/rootfs target/release/numapod /rootfs

FROM scratch
COPY --from=build /rootfs /
ENV PATH=/usr/bin MALLOC_ARENA_MAX=1
ENTRYPOINT ["numapod"]

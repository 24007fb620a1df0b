# One image with the command line, the sidecar and the operator.
ARG BUILDER_IMAGE=rust:1.95-bookworm
ARG RUNTIME_IMAGE=debian:bookworm-slim

FROM ${BUILDER_IMAGE} AS builder
# A cargo profile: release or dev.
ARG PROFILE=release
ARG SOURCE_DIR=/src
WORKDIR ${SOURCE_DIR}
COPY . .
RUN cargo build --locked --workspace --profile "${PROFILE}" \
    && cd "${CARGO_TARGET_DIR:-target}/$(echo "${PROFILE}" | sed 's/^dev$/debug/')" \
    && install -D -t /out callward callward-sidecar callward-operator

FROM ${RUNTIME_IMAGE}
# nft loads the pod's redirect. A static busybox also runs inside an agent's own image.
RUN apt-get update \
    && apt-get install -y --no-install-recommends busybox-static ca-certificates nftables \
    && rm -rf /var/lib/apt/lists/*
COPY --from=builder /out/ /usr/local/bin/
USER 65532:65532
CMD ["callward", "--help"]

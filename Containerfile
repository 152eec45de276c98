# A small image that runs keepwarm as a user other than root:
#
#     podman build -t keepwarm .
#
# BASE is any Debian 12 or later. It only builds: the result holds keepwarm, its libraries and the
# public CAs, and no shell.
ARG BASE=debian:bookworm-slim

FROM $BASE AS build
WORKDIR /source
COPY scripts/packages scripts/
# `keepwarm capture` loads libnftables when it starts.
RUN scripts/packages build && apt-get -qq install -y --no-install-recommends libnftables1
COPY . .
RUN meson setup build --prefix=/usr --sysconfdir=/etc -Dsystemd=disabled && \
    meson compile -C build && \
    scripts/image-files build/keepwarm /image

FROM scratch
COPY --from=build /image /
ENV PATH=/usr/bin
USER 65532:65532
ENTRYPOINT ["/usr/bin/keepwarm"]

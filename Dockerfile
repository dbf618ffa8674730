# One image for the appliance, the CSI controller and the CSI node plugin.
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
ARG VERSION=development
RUN make build VERSION="$VERSION"

FROM debian:bookworm-slim
# The image has no iscsiadm. The node plugin runs the host's, which is compatible with the host's iscsid.
RUN apt-get update \
 && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
      ca-certificates cifs-utils e2fsprogs kmod libnss-wrapper mount netbase nfs-common openssh-client \
      qemu-utils restic samba samba-vfs-modules util-linux xfsprogs \
 && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/bin/stowage /usr/bin/stowage
EXPOSE 8460 3260 2049 445
ENTRYPOINT ["/usr/bin/stowage"]
CMD ["serve", "--api", ":8460"]

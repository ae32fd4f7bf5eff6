FROM docker.io/library/rust:1.95-bookworm AS build
# The commit that --version prints.
ARG OCTAVIA_INGRESS_COMMIT=""
WORKDIR /src
COPY . .
# With an explicit target, the flag stays away from build scripts and macros.
RUN RUSTFLAGS="-C target-feature=+crt-static" cargo install --locked --path . --root /out \
      --target "$(rustc --print host-tuple)"

# To use a static binary built elsewhere, replace this stage: --build-context files=FOLDER
FROM scratch AS files
COPY --from=build /out/bin/octavia-ingress-controller /etc/ssl/certs/ca-certificates.crt /src/LICENSE /

FROM scratch
COPY --from=files /octavia-ingress-controller /bin/octavia-ingress-controller
COPY --from=files /ca-certificates.crt /etc/ssl/certs/ca-certificates.crt
COPY --from=files /LICENSE /LICENSE
LABEL org.opencontainers.image.title="octavia-ingress-controller" \
      org.opencontainers.image.description="A Kubernetes Ingress controller for OpenStack Octavia" \
      org.opencontainers.image.licenses="Apache-2.0"
ENV PATH=/bin
USER 65532:65532
ENTRYPOINT ["/bin/octavia-ingress-controller"]

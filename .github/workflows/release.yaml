name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  NAME: octavia-ingress-controller

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  names:
    runs-on: ubuntu-24.04
    outputs:
      registry: ${{ steps.names.outputs.registry }}
      version: ${{ steps.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: The tag is the crate's version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      - id: names
        env:
          REPOSITORY: ${{ github.repository }}
        run: |
          owner=${REPOSITORY%/*}
          echo "registry=ghcr.io/${owner,,}" >>"$GITHUB_OUTPUT"
          echo "version=${GITHUB_REF_NAME#v}" >>"$GITHUB_OUTPUT"

  build:
    needs: [ci, names]
    strategy:
      matrix:
        include:
          - {arch: amd64, runner: ubuntu-24.04}
          - {arch: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    permissions:
      contents: read
      packages: write
    env:
      ARCHIVE: octavia-ingress-controller-${{ needs.names.outputs.version }}-linux-${{ matrix.arch }}.tar.gz
      IMAGE: ${{ needs.names.outputs.registry }}/octavia-ingress-controller:${{ needs.names.outputs.version }}-${{ matrix.arch }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Build the binary, and the image from it
        run: |
          docker build --build-arg OCTAVIA_INGRESS_COMMIT="$GITHUB_SHA" --target files --output files .
          tar -czf "$ARCHIVE" -C files "$NAME" LICENSE
          docker build --build-context files=files --tag "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker run --rm "$IMAGE" --version
      - name: Push the image
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$IMAGE"
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.arch }}
          path: ${{ env.ARCHIVE }}

  publish:
    needs: [build, names]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
      REGISTRY: ${{ needs.names.outputs.registry }}
      VERSION: ${{ needs.names.outputs.version }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v4
        with:
          path: dist
          pattern: "{amd64,arm64}"
          merge-multiple: true
      - name: Join the images under one tag
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$REGISTRY/$NAME:$VERSION" "$REGISTRY/$NAME:$VERSION"-{amd64,arm64}
      - name: Publish the chart and the manifests, pointed at that image
        run: |
          sed -i "s|^  registry: \"\"|  registry: $REGISTRY|" manifests/chart/values.yaml
          sed -i "s|newName: $NAME|newName: $REGISTRY/$NAME|" manifests/kustomization.yaml
          test "$(manifests/images)" = "$REGISTRY/$NAME:$VERSION"
          test "$(manifests/images -f manifests/example-values.yaml)" = "$REGISTRY/$NAME:$VERSION"
          tar -czf "dist/$NAME-$VERSION-manifests.tar.gz" manifests
          helm package manifests/chart --destination dist
          helm push "dist/$NAME-$VERSION.tgz" "oci://$REGISTRY/charts"
      - name: Create the release
        run: |
          (cd dist && sha256sum -- *gz >SHA256SUMS)
          gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes

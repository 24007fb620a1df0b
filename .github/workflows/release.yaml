# On a tag such as v0.1.0, publishes the image REGISTRY/callward and the chart oci://REGISTRY/charts/callward.
#
# It needs the repository variables REGISTRY (a host and a path, such as registry.example/team) and
# REGISTRY_USERNAME, and the secret REGISTRY_PASSWORD.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+*"]

permissions:
  contents: read

concurrency: ${{ github.workflow }}-${{ github.ref }}

defaults:
  run:
    # A login shell has the tools from conda-forge on its path.
    shell: bash -leo pipefail {0}

jobs:
  release:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    env:
      REGISTRY: ${{ vars.REGISTRY }}
      REGISTRY_USERNAME: ${{ vars.REGISTRY_USERNAME }}
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Check the version and the settings
        run: |
          .github/scripts/check-version "$GITHUB_REF_NAME"
          : "${REGISTRY:?set this repository variable}" "${REGISTRY_USERNAME:?set this repository variable}"
          echo "IMAGE=$REGISTRY/callward:${GITHUB_REF_NAME#v}" >>"$GITHUB_ENV"

      - uses: mamba-org/setup-micromamba@v2
        with:
          environment-name: release
          create-args: --channel conda-forge cargo-deny=0.19 kubernetes-helm=4.2

      - name: Check advisories, licences, bans and sources
        run: cargo-deny --locked check

      - name: Package the chart
        run: .github/scripts/package-chart "$IMAGE" "$RUNNER_TEMP/chart"

      - name: Build the image and run its demo
        run: |
          docker build --tag "$IMAGE" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" .
          docker run --rm --network none "$IMAGE" callward demo

      # The image goes first, so that no published chart points at nothing.
      - name: Publish both
        env:
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          : "${REGISTRY_PASSWORD:?set this repository secret}"
          docker login "${REGISTRY%%/*}" --username "$REGISTRY_USERNAME" --password-stdin <<<"$REGISTRY_PASSWORD"
          helm registry login "${REGISTRY%%/*}" --username "$REGISTRY_USERNAME" --password-stdin <<<"$REGISTRY_PASSWORD"
          docker push "$IMAGE"
          helm push "$RUNNER_TEMP"/chart/callward-*.tgz "oci://$REGISTRY/charts"

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

jobs:
  run:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v6
        with:
          fetch-depth: 0 # .ci/install builds the pinned commit
          persist-credentials: false

      - uses: actions/setup-go@v6
        with:
          go-version: '1.26'
          check-latest: true
          cache-dependency-path: '**/go.sum'

      # What .ci/setup would install as root, less Node.js, which the runner has.
      # GitHub sets CI, so a missing server fails its tests.
      - name: Install the servers
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq --no-install-recommends nginx-light redis-server

      - run: .ci/run

name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  checks:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.15"] # the oldest and the newest that are supported
    container:
      # Debian 12, with that Python first on the PATH.
      image: python:${{ matrix.python }}-bookworm
      # The tests load eBPF programs, make cgroups and listen for the process connector.
      options: --privileged --pid=host --cgroupns=host
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

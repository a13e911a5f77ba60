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
    timeout-minutes: 40
    container:
      image: debian:12
      # The tests load eBPF programs, make cgroups and listen for the process connector.
      options: --privileged --pid=host --cgroupns=host
    steps:
      - uses: actions/checkout@v4
      - run: bash .ci/run

# SPDX-License-Identifier: GPL-2.0-only OR MIT
# Set the repository's variable IBRS_URL to the git URL of ibrs.
name: RDMA
on: [push, pull_request]

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    container:
      image: debian:13
      # The nodes run in sandboxes of their own, which a plain container may not make.
      options: --privileged
    env:
      IBRS_URL: ${{ vars.IBRS_URL }}
      IBRS_CACHE: /var/cache/ibrs
      FABRIC_DIR: /tmp/fabric
    steps:
      - name: Install ibrs-fabric
        run: |
          apt-get update
          apt-get install -y git make zstd
          git clone --depth 1 "$IBRS_URL" /tmp/ibrs
          make -C /tmp/ibrs deb
          apt-get install -y /tmp/ibrs/build/ibrs-fabric_*.deb
          echo "IBRS_COMMIT=$(git -C /tmp/ibrs rev-parse HEAD)" >>"$GITHUB_ENV"
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: /var/cache/ibrs
          key: ibrs-${{ env.IBRS_COMMIT }}
      - name: Compile
        run: ibrs-fabric build --mount .:/work -- make -C /work
      - name: Test on four nodes
        run: ibrs-fabric run --nodes 4 --mount .:/work -- make -C /work check
      - uses: actions/upload-artifact@v4
        if: failure()
        with:
          name: logs
          path: /tmp/fabric/*.log

# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""A site's own topology, partitions and opensm.conf, together."""

import pytest

from harness import CHECKOUT, Process


@pytest.mark.full
def test_guests_take_the_places_of_a_sites_hosts(tmp_path):
    (tmp_path / "partitions.conf").write_text(
        "Default=0x7fff,ipoib : ALL=full;\nJobs=0x42 : 0xc01=full, 0xc02=full, 0xc03=full;\n"
    )
    (tmp_path / "opensm.conf").write_text(
        "guid 0xc03\nlog_file /var/log/rail0.log\ndaemon TRUE\nlmc 1\n"
        "partition_config_file /etc/site/partitions.conf\n"
    )
    script = """
        for node in node1 node2 node3; do
            ssh $node 'cd /sys/class/infiniband/*; grep -q 0x8042 ports/1/pkeys/* && echo $(
                cat node_desc ports/1/lid_mask_count)'
        done
    """
    options = (
        f"--topology={CHECKOUT}/qemu/fabric/tests/data/sharp.txt",
        f"--sm-config={tmp_path}/opensm.conf",
        *("--nodes=3", "--seat=login", "--driver=rust,stock,rust"),
    )
    result = Process(tmp_path / "fabric", "run", *options, "--", "sh", "-ec", script).wait(1800)
    assert result.stdout.splitlines() == ["login mlx5_0 1", "gpu1 mlx5_1 1", "gpu1 mlx5_0 1"]

# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""What a fabric is made of."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any


@dataclass(frozen=True)
class Setup:
    """The options of `tools/fabric up`. Tests with equal setups share a boot."""

    driver: str
    """One word for each node, as in "rust,stock"."""
    ipoib: str = ""
    profile: str = "cx4"
    cards: str = "1"
    cpus: int = 2
    memory: int | None = None
    iommu: bool = False
    sm: bool = True
    pcap: bool = False
    trace: bool = False
    append: str = ""
    device: str = "connectx"
    topology: str = ""
    subnets: int = 1
    routing: str = ""
    sm_files: Path | None = None
    """A folder with OpenSM's opensm.conf, partitions.conf and qos-policy.conf."""
    kernel: str = "debian"
    arch: str = "amd64"
    count: bool = False
    package: str = ""

    def __post_init__(self) -> None:
        object.__setattr__(self, "ipoib", self.ipoib or self.driver)

    @property
    def nodes(self) -> int:
        return len(self.driver.split(","))

    def interface(self, index: int) -> str:
        """The network interface of a node's first card."""
        profile = (self.profile.split(",") * self.nodes)[index]
        return "eth0" if re.match(r"\w+-(eth|nic)\b", profile) else "ib0"

    @property
    def variations(self) -> list[str]:
        """Words for whatever is not the default, the drivers aside."""
        words = {
            f"ipoib_{self.ipoib}": self.ipoib != self.driver,
            re.sub(":[^,]*", "", self.profile): self.profile != "cx4",
            f"cards_{self.cards}": self.cards != "1",
            f"cpus_{self.cpus}": self.cpus != 2,
            f"memory_{self.memory}": bool(self.memory),
            "iommu": self.iommu,
            "no_sm": not self.sm,
            "count": self.count,
            self.package: bool(self.package),
            "pcap": self.pcap,
            "trace": self.trace,
            self.append: bool(self.append),
            self.device: self.device != "connectx",
            Path(self.topology).stem: bool(self.topology),
            f"subnets_{self.subnets}": self.subnets != 1,
            self.routing: bool(self.routing),
            self.sm_files.name if self.sm_files else "": bool(self.sm_files),
            self.arch: self.arch != "amd64",
            self.kernel: self.kernel != "debian",
        }
        return [re.sub(r"[^\w-]", "_", word) for word, applies in words.items() if applies]

    @property
    def name(self) -> str:
        return "-".join(self.driver.split(",") + self.variations)

    def options(self) -> list[str]:
        """All but --pcap and --trace, whose files the fabric chooses."""
        files = {"sm-config": "opensm", "partitions": "partitions", "qos-policy": "qos-policy"}
        return [
            f"--nodes={self.nodes}",
            f"--driver={self.driver}",
            f"--ipoib={self.ipoib}",
            f"--profile={self.profile}",
            f"--cards={self.cards}",
            f"--cpus={self.cpus}",
            *([f"--memory={self.memory}"] if self.memory else []),
            *([f"--append={self.append}"] if self.append else []),
            f"--device={self.device}",
            f"--arch={self.arch}",
            f"--kernel={self.kernel}",
            *(["--count"] if self.count else []),
            *([f"--package={self.package}"] if self.package else []),
            *(["--iommu"] if self.iommu else []),
            *([] if self.sm else ["--no-sm"]),
            *([f"--topology={self.topology}"] if self.topology else []),
            *([f"--subnets={self.subnets}"] if self.subnets != 1 else []),
            *([f"--routing={self.routing}"] if self.routing else []),
            *(
                f"--{key}={self.sm_files}/{name}.conf"
                for key, name in files.items()
                if self.sm_files
            ),
        ]


# The option puts bus addresses above 4 GiB.
GUARDS: dict[str, Any] = {"iommu": True, "pcap": True, "trace": True, "append": "iommu.forcedac=1"}
GUARDED = Setup("rust,stock", **GUARDS)
"""One boot for all the tests that need a strict IOMMU, a capture or a trace."""

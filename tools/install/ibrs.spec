# SPDX-License-Identifier: GPL-2.0-only OR MIT
# The signed modules for one kernel, and the commands. `make binary-rpm` defines these macros:
#
#   ibrs_version  what tools/install/version prints
#   kernel        the kernel's release, by default the running one
#   kdir          its build tree, with the Rust crates

%{!?ibrs_version:%{error:define ibrs_version}}
%{!?kernel:%global kernel %(uname -r)}
%{!?kdir:%global kdir /lib/modules/%{kernel}/build}

# Stripping a module would remove its signature.
%global debug_package %{nil}
%global __os_install_post %{nil}

Name:           ibrs
Version:        %{ibrs_version}
Release:        1%{?dist}
Summary:        InfiniBand drivers in Rust for ConnectX adapters
License:        GPL-2.0-only OR MIT
Source0:        ibrs-%{version}.tar.gz
BuildRequires:  bindgen-cli binutils gcc make openssl rdma-core-devel rust rust-src

%description
The drivers mlx5_rs and ipoib_rs. They have never run on a real card.

%package tools
Summary:        Commands that choose and qualify cards for the Rust InfiniBand drivers
Requires:       iproute kmod python3 >= 3.11 rdma-core systemd-udev util-linux
Recommends:     ethtool iperf3 iputils perftest

%description tools
The commands ibrs and ibrs-qualify, and the rules for udev and modprobe.

%package modules-%{kernel}
Summary:        InfiniBand drivers in Rust for ConnectX adapters, for Linux %{kernel}
Requires:       ibrs-tools >= %{version}
Requires(post): kmod
Requires(postun): kmod
Enhances:       kernel-uname-r = %{kernel}

%description modules-%{kernel}
The signed modules mlx5_rs and ipoib_rs. They take only the cards that are chosen
with the ibrs command. They have never run on a real card.

%prep
%autosetup

%install
# The distribution's flags are for programs, and the kernel has its own.
unset CFLAGS LDFLAGS RUSTFLAGS
export IBRS_VERSION=%{version}
tools/install/stage-modules "%{kdir}" "%{buildroot}"
tools/install/install-files "%{buildroot}"
"%{buildroot}/usr/lib/ibrs/qualification/build-programs" "%{buildroot}/usr/lib/ibrs/bin"

%post tools
udevadm control --reload 2>/dev/null || :

%post modules-%{kernel}
[ ! -d /usr/lib/modules/%{kernel}/kernel ] || depmod %{kernel}

%postun modules-%{kernel}
[ ! -d /usr/lib/modules/%{kernel}/kernel ] || depmod %{kernel}

%files tools
/usr/lib/ibrs
/usr/lib/modprobe.d/ibrs.conf
/usr/lib/udev/rules.d/70-ibrs.rules
/usr/sbin/ibrs
/usr/sbin/ibrs-qualify
%doc /usr/share/doc/ibrs

%files modules-%{kernel}
/usr/lib/modules/%{kernel}/updates/ibrs
%dir /usr/share/ibrs
/usr/share/ibrs/%{kernel}.der

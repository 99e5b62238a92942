# shellcheck shell=bash
# SPDX-License-Identifier: GPL-2.0-only OR MIT
# Where the slow build products live. Each is named after its inputs, so clones share them.

guest_dir=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
cache=${IBRS_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/ibrs}

say() { printf '%s\n' "$*" >&2; }

die() {
	say "error: $*"
	exit 1
}

# Prints a short hash of standard input, less its comments and blank lines.
digest() { grep -v '^\s*\(#\|$\)' | sha256sum | cut -c1-12; }

root_path() {
	echo "$cache/root-$(cat "$guest_dir"/{packages.txt,add-backports} | digest)"
}

# Needs the root, which decides the kernel's version.
kernel_path() {
	echo "$cache/kernel-$(cat "$(root_path)"/etc/ibrs/{kernel-package,rustc} | digest)"
}

debug_kernel_path() {
	local inputs=("$guest_dir"/debug{.config,-exempt.txt,-dma.sed})
	echo "$cache/debug-$({ basename "$(kernel_path)" && cat "${inputs[@]}"; } | digest)"
}

is_arm64() { [[ ${IBRS_KERNEL-} == arm64* ]]; }

# Whether IBRS_KERNEL names one of the kernels that other-kernel prepares.
is_other_kernel() { is_arm64 || [[ ${IBRS_KERNEL-} == [0-9]* ]]; }

other_kernel_path() { echo "$cache/linux-$IBRS_KERNEL-$(basename "$(kernel_path)" | digest)"; }

# What the root needs to build and run arm64 nodes.
arm64_tools="cargo gcc-14-aarch64-linux-gnu qemu-system-arm/trixie-backports"

# As `enter`, with a compiler for the kernel that IBRS_KERNEL chooses.
in_toolchain() {
	if is_arm64; then
		IBRS_PACKAGES=$arm64_tools "$guest_dir/enter" \
			--setenv ARCH arm64 --setenv CROSS_COMPILE aarch64-linux-gnu- "$@"
	else
		"$guest_dir/enter" "$@"
	fi
}

# The folder of the checkout with our modules for the kernel that IBRS_KERNEL chooses.
modules_folder() {
	case ${IBRS_KERNEL-} in
	debug | arm64* | [0-9]*) echo "build/modules-$IBRS_KERNEL" ;;
	/*) echo "build/modules-$(digest <<<"$IBRS_KERNEL")" ;;
	*) echo build/modules ;;
	esac
}

# The release name of the kernel that IBRS_KERNEL chooses.
kernel_release() {
	case ${IBRS_KERNEL-} in
	/*) sed -n 's/.*UTS_RELEASE "\(.*\)"/\1/p' "$IBRS_KERNEL/include/generated/utsrelease.h" ;;
	arm64* | [0-9]*) cat "$(other_kernel_path)/release" ;;
	*) cat "$(root_path)/etc/ibrs/kernel-release" ;;
	esac
}

install_packages() {
	local sudo=()
	[ "$(id -u)" = 0 ] || sudo=(sudo)
	say "Installing $*"
	{
		"${sudo[@]}" apt-get -qq update
		"${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
			apt-get -qq install --no-install-recommends "$@"
	} >/dev/null || die "could not install $*. As root, run: apt-get install $*"
}

# Installs the Debian packages $2... unless the command $1 exists.
require() { command -v "$1" >/dev/null || install_packages "${@:2}"; }

# Has the function $3 fill the folder $1, unless it exists. $2 says what that is.
# The folder appears only when it is whole, and one process builds it while others wait.
build_once() {
	local target=$1 what=$2 builder=$3
	[ -d "$target" ] && return
	mkdir -p "$cache"
	(
		flock 9
		[ -d "$target" ] && exit
		say "Building $what; the log is $target.log"
		rm -rf "$target.partial"
		mkdir "$target.partial"
		trap '[ -d "$target" ] || { tail -n 20 "$target.log" >&2; say "error: could not build $what"; }' EXIT
		("$builder" "$target.partial") >"$target.log" 2>&1
		mv "$target.partial" "$target"
	) 9>"$target.lock"
}

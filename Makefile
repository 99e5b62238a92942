# SPDX-License-Identifier: GPL-2.0-only OR MIT

.PHONY: test
test:
	qemu/guest/enter shellcheck -x .ci/run qemu/guest/root qemu/guest/kernel qemu/guest/enter

# Runs Kbuild with its output in build/$(1). IBRS_MODULES=mlx5_rs builds that module alone.
kbuild = qemu/guest/kernel >/dev/null && mkdir -p build/$(1) && \
	qemu/guest/enter make -s -j$$(nproc) -C /kernel/build M=/src MO=/src/build/$(1) \
	CC=x86_64-linux-gnu-gcc-14 KERNELRELEASE=$$(cat $$(qemu/guest/root)/etc/ibrs/kernel-release) \
	$(if $(IBRS_MODULES),IBRS_MODULES='$(IBRS_MODULES)') $(2) modules

.PHONY: modules clippy-modules
modules:
	@$(call kbuild,modules)

clippy-modules:
	@$(call kbuild,clippy,CLIPPY=1 KRUSTFLAGS=-Dwarnings)

# SPDX-License-Identifier: GPL-2.0-only OR MIT
# Every target installs or builds what it needs. The slow products go to ~/.cache/ibrs.
#
#   make             the modules, in build/modules; IBRS_MODULES=mlx5_rs builds that one alone
#   make demo        two nodes on the Rust drivers
#   make lint        every linter
#   make test        the linters, the host tests and the guest tests; PYTEST= adds options
#   make test-full   those, the long guest tests, and make test-debug; SHARD=name runs one part
#   make test-debug  the guest tests on the debug kernel; takes SHARD too
#   make bench       the Rust and the stock drivers side by side; BENCH=--quick is shorter
#   make deb         the packages ibrs-dkms and ibrs-fabric, in build
#   make binary-deb  signed modules for one kernel, and the commands; takes KDIR, SIGN_KEY, SIGN_CERT
#   make binary-rpm  the same as RPMs, in build/rpm; RPMBUILD= adds options
#   make KDIR=TREE   the modules for another kernel, in build/native; it needs no guest
#   make install     those modules, the commands and the rules; takes KDIR and DESTDIR
#   make clean       removes the checkout's build products

.PHONY: modules clippy-modules demo lint test test-full test-debug test-host test-programs
.PHONY: bench deb binary-deb binary-rpm install clean
.NOTPARALLEL:

programs := $(addprefix build/,verbs-check verbs-tour bad-requests pvrdma-check frmr-pools)
kbuild := qemu/guest/build-modules $(if $(IBRS_MODULES),IBRS_MODULES='$(IBRS_MODULES)')

modules:
	@$(if $(KDIR),tools/install/kbuild $(KDIR) modules,$(kbuild))

# One module gets every side of the safe crates, which shows that they still build together.
clippy-modules:
	@$(kbuild) MO=/src/build/clippy CLIPPY=1 KRUSTFLAGS=-Dwarnings \
		pvrdma_rs-features='provider consumer netdev'

install binary-deb binary-rpm: KDIR ?= /lib/modules/$(shell uname -r)/build
install: modules
	@tools/install/kbuild $(KDIR) modules_install INSTALL_MOD_STRIP=1 \
		$(if $(DESTDIR),INSTALL_MOD_PATH=$(abspath $(DESTDIR))/usr)
	@tools/install/install-files $(abspath $(DESTDIR))

deb:
	@tools/install/make-deb
	@tools/install/make-fabric-deb

binary-deb:
	@tools/install/make-binary-deb $(KDIR)

binary-rpm:
	@tools/install/make-binary-rpm $(KDIR) $(RPMBUILD)

demo:
	@tools/demo

lint:
	@tools/lint

test-host:
	kernel=$$(qemu/guest/kernel) && KERNEL_SOURCE=$${KERNEL_SOURCE:-$$kernel/source} \
		tools/cargo test --quiet --workspace

pytest := tools/venv pytest -n 2 --dist loadgroup --no-loadscope-reorder --durations=10

test-programs: modules $(programs)
	tools/build-programs

test: lint test-host test-programs
	$(pytest) -m 'not full' $(PYTEST)

test-full test-debug:
	@PYTHONPATH=tools/testing tools/venv shards $(@:test-%=%) '$(SHARD)' $(pytest) $(PYTEST)

bench:
	@tools/bench $(BENCH)

# Programs for the guests, which see them in /src/build.
build/verbs-check: $(wildcard tools/testing/programs/verbs-check/*)
build/verbs-tour: tools/testing/programs/verbs-tour.c
build/bad-requests: $(wildcard tools/testing/programs/bad-requests/*)
build/verbs-cost: tools/src/benchmark/verbs-cost.c
build/pvrdma-check: tools/testing/programs/pvrdma-check.c
build/frmr-pools: tools/testing/programs/frmr-pools.c
build/frmr-pools: libraries := -I/usr/include/libnl3 -lnl-3
$(programs) build/verbs-cost:
	@mkdir -p build
	qemu/guest/enter gcc -O2 -Wall -Wextra -Werror -D_GNU_SOURCE -o $@ $(filter %.c,$^) \
		-libverbs -lmlx5 $(libraries)

build/arm64/verbs-check: $(wildcard tools/testing/programs/verbs-check/*)
	@mkdir -p $(@D)
	qemu/guest/arm64-compile cc -O2 -Wall -Wextra -Werror -D_GNU_SOURCE -o $@ $(filter %.c,$^) \
		-libverbs -lmlx5

build/mpi-check: tools/testing/programs/mpi-check.c
	@mkdir -p build
	qemu/guest/enter mpicc -O2 -Wall -Wextra -Werror -o $@ $<

# A fabric that lost its folder could no longer be stopped.
clean:
	@[ ! -d build ] || find build -name stop.sock -printf '%h\n' | while read -r folder; do \
		FABRIC_DIR=$$folder tools/fabric down; \
	done
	rm -rf build target .*_cache

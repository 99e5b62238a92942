# SPDX-License-Identifier: GPL-2.0-only OR MIT

.PHONY: test
test:
	qemu/guest/enter shellcheck -x .ci/run qemu/guest/root qemu/guest/kernel qemu/guest/enter

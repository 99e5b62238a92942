# SPDX-License-Identifier: GPL-2.0-only OR MIT
# On the host:  ibrs-fabric build --mount .:/work -- make -C /work
# In the nodes: ibrs-fabric run --nodes 4 --mount .:/work -- make -C /work check

# Each node knows how many there are.
HOSTS ?= $(shell seq -s, -f node%g $(FABRIC_NODES))

ring: ring.c
	mpicc -O2 -Wall -Wextra -o $@ $<

check: ring
	mpirun -H $(HOSTS) ./ring

clean:
	rm -f ring

.PHONY: check clean

# SPDX-License-Identifier: GPL-2.0-only OR MIT
"""Runs in a guest: echoes RDS messages, or sends them to such an echo and checks the replies.

Usage: rds_echo.py OWN-ADDRESS [ECHO-ADDRESS]
"""

import random
import socket
import sys

PORT = 4000
MESSAGES = 200
LARGEST = 100_000
SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_IB = 276, 8, 0


def echo(rds: socket.socket) -> None:
    print("bound", flush=True)
    while True:
        rds.sendto(*rds.recvfrom(LARGEST))


def check(rds: socket.socket, peer: tuple[str, int]) -> None:
    generator = random.Random(1)
    for number in range(MESSAGES):
        message = generator.randbytes(generator.randint(1, LARGEST if number % 2 else 5000))
        rds.sendto(message, peer)
        if rds.recv(LARGEST) != message:
            sys.exit(f"message {number}, of {len(message)} bytes, came back changed")
    print(f"{MESSAGES} messages came back unchanged")


def main() -> None:
    with socket.socket(socket.AF_RDS, socket.SOCK_SEQPACKET) as rds:
        # RDS would otherwise fall back on TCP.
        rds.setsockopt(SOL_RDS, SO_RDS_TRANSPORT, RDS_TRANS_IB)
        rds.bind((sys.argv[1], PORT))
        if len(sys.argv) > 2:
            check(rds, (sys.argv[2], PORT))
        else:
            echo(rds)


if __name__ == "__main__":
    main()

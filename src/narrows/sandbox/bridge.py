"""Runs inside gVisor, whose network stack is its own: `bridge.py HOST PORT... -- COMMAND...`.

It relays each port to the kernel's Unix socket of that name, and becomes the command.
"""

import contextlib
import os
import socket
import sys
import threading


def pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 18):
            sink.sendall(data)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)


def relay(client: socket.socket, path: str) -> None:
    with client, socket.socket(socket.AF_UNIX) as kernel:
        kernel.connect(path)
        upward = threading.Thread(target=pump, args=(client, kernel))
        upward.start()
        pump(kernel, client)
        upward.join()


def serve(listener: socket.socket) -> None:
    path = f"{os.path.dirname(__file__)}/ports/{listener.getsockname()[1]}"
    while True:
        threading.Thread(target=relay, args=(listener.accept()[0], path)).start()


if __name__ == "__main__":
    split = sys.argv.index("--")
    for port in sys.argv[2:split]:
        listener = socket.create_server((sys.argv[1], int(port)))
        if not os.fork():
            os.closerange(0, 2)
            serve(listener)
    os.execvp(sys.argv[split + 1], sys.argv[split + 1 :])

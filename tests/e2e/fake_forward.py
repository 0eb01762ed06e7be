"""fake_forward.py FROM TO: what `adb forward` leaves running, on loopback. It prints its process id."""

import contextlib
import os
import signal
import socket
import sys
import threading


def relay(source, sink):
    with contextlib.suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
        sink.shutdown(socket.SHUT_WR)


listener = socket.create_server(("127.0.0.1", int(sys.argv[1])))
if child := os.fork():
    print(child)
    sys.exit()
os.closerange(0, 3)
signal.alarm(600)  # should its test fail
while True:
    near = listener.accept()[0]
    far = socket.create_connection(("127.0.0.1", int(sys.argv[2])))
    for ends in ((near, far), (far, near)):
        threading.Thread(target=relay, args=ends, daemon=True).start()

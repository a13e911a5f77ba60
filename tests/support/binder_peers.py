"""A Binder server and its client, speaking the driver's protocol (linux/android/binder.h).

Run as a script, it prints both pids, waits for a line, and makes its calls: a two-way call to the
context manager, whose reply holds an object; a ping of that object; then ``argv[1]`` one-way calls.
"""

import ctypes
import fcntl
import mmap
import os
import struct
import sys

WRITE_READ, SET_CONTEXT_MGR = 0xC0306201, 0x40046207
BC_TRANSACTION, BC_REPLY, BC_ENTER_LOOPER = 0x40406300, 0x40406301, 0x630C
BR_TRANSACTION, BR_REPLY = 0x80407202, 0x80407203
TYPE_BINDER, ONE_WAY = 0x73622A85, 1


class Peer:
    def __init__(self):
        self.fd = os.open("/dev/binder", os.O_RDWR)
        self.inbox = mmap.mmap(self.fd, 4 << 20, mmap.MAP_PRIVATE, mmap.PROT_READ)

    def write(self, commands):
        buffer = ctypes.create_string_buffer(commands)
        request = struct.pack("=6Q", len(commands), 0, ctypes.addressof(buffer), 0, 0, 0)
        fcntl.ioctl(self.fd, WRITE_READ, request)

    def wait_for(self, answer):
        buffer = ctypes.create_string_buffer(256)
        request = struct.pack("=6Q", 0, 0, 0, len(buffer), 0, ctypes.addressof(buffer))
        while struct.pack("=I", answer) not in buffer.raw:
            fcntl.ioctl(self.fd, WRITE_READ, request)

    def send(self, command, handle, code, flags, payload, *, objects=0, times=1):
        data, offsets = ctypes.create_string_buffer(payload), ctypes.create_string_buffer(8)
        where = len(payload), objects * 8, ctypes.addressof(data), ctypes.addressof(offsets)
        self.write(struct.pack("=IQQII8x4Q", command, handle, 0, code, flags, *where) * times)


def main():
    waiting, serving = os.pipe()
    if client := os.fork():
        server = Peer()
        fcntl.ioctl(server.fd, SET_CONTEXT_MGR, 0)
        server.write(struct.pack("=I", BC_ENTER_LOOPER))
        print(os.getpid(), client, flush=True)
        os.close(serving)
        server.wait_for(BR_TRANSACTION)
        server.send(BC_REPLY, 0, 0, 0, struct.pack("=IIQQ", TYPE_BINDER, 0, 8, 8), objects=1)
        os.wait()
        return
    os.close(serving)
    os.read(waiting, 1)
    input()
    peer = Peer()
    peer.send(BC_TRANSACTION, 0, 3, 0, b"private text")
    peer.wait_for(BR_REPLY)
    peer.send(BC_TRANSACTION, 1, int.from_bytes(b"_PNG"), ONE_WAY, b"")
    peer.send(BC_TRANSACTION, 1, 7, ONE_WAY, bytes(40), times=int(sys.argv[1]))
    print("done", flush=True)


if __name__ == "__main__":
    main()

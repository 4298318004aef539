"""Stands in for `python -P ARGS`, as `fork_client.py SOCKET ARGS`. See `fork_server.py`.

It hands over its streams, folder and environment, and exits as the forked process does. That
process is killed if this one ends first. It imports only what is built in, to start quickly.
"""

import _signal
import _socket
import marshal
import os
import sys

_signal.signal(_signal.SIGINT, _signal.SIG_DFL)
server = _socket.socket(_socket.AF_UNIX)
server.connect(sys.argv[1])
streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
server.sendmsg([b"\0"], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
server.sendall(marshal.dumps((os.getpid(), sys.argv[2:], os.getcwd(), dict(os.environ))))  # noqa: PTH109

code = int(server.recv(16))
if code < 0:
    os.kill(os.getpid(), -code)
os._exit(code)

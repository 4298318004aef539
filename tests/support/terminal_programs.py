"""A small terminal program that misbehaves on request: `python -I -S THIS MODE [OPTION...]`.

In its working directory it adds each line that it takes to `lines`, ended by a NUL, and all that
it reads to `keys`. Where it waits for the test, it waits for SIGUSR1, having written `pid`.
"""

import os
import select
import signal
import sys
import termios
import time
import tty

PASTE, PASTE_END = b"\x1b[200~", b"\x1b[201~"
OPTIONS = set(sys.argv[2:])


def say(data):
    while data:
        data = data[os.write(1, data) :]


def note(name, data):
    file = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.write(file, data)
    os.close(file)


def read():
    data = os.read(0, 65536)
    note("keys", data)
    return data


def wait_for_the_test():
    signal.sigwait([signal.SIGUSR1])


def prompt():
    say(b"\x1b[?2004h" * ("no-paste" not in OPTIONS) + b"> ")


def read_line():
    """Like many boxes, it takes an Enter that comes together with a paste for part of that."""
    line = b""
    while True:
        data = read()
        while PASTE in data and PASTE_END not in data:
            data += read()
        is_entered = PASTE not in data and data.endswith(b"\r")
        text = data.replace(PASTE, b"").replace(PASTE_END, b"")[: -1 if is_entered else None]
        line += text
        if "echo" in OPTIONS:
            say(text.replace(b"\n", b"\r\n"))
        if is_entered:
            note("lines", line + b"\0")
            return line


def box():
    while True:
        prompt()
        read_line()
        say(b"\r\x1b[2K" if "in-place" in OPTIONS else b"\r\nworking\r\n")
        if "slow" in OPTIONS:
            wait_for_the_test()


def deaf():
    prompt()
    wait_for_the_test()
    read_line()
    say(b"\r\n")
    box()


def swallows():
    prompt()
    wait_for_the_test()
    termios.tcflush(0, termios.TCIFLUSH)
    say(b"\r\n")
    box()


def discards_after_reading():
    prompt()
    text = read()
    termios.tcflush(0, termios.TCIFLUSH)
    say(b"got " + text.removeprefix(PASTE).partition(b"\n")[0])
    read_line()


def banner():
    say(b"A new version is out!")
    wait_for_the_test()
    say(b"\x1b[2J\x1b[H")
    box()


def ask():
    say(b"\r\nProceed?\r\n> 1. Yes\r\n  2. No")


def take_the_answer():
    note("answer", read())
    say(b"\x1b[2J\x1b[H")
    box()


def dialog():
    ask()
    take_the_answer()


def asks_when_it_gets_input():
    """The dialog shows before it reads the paste, or the Enter, that brought it on."""
    prompt()
    if "enter" in OPTIONS:
        read()
    select.select([0], [], [])
    ask()
    read()
    take_the_answer()


def misses_enter():
    """It drops the first Enter, or all of them."""
    prompt()
    say(read().removeprefix(PASTE).removesuffix(PASTE_END).replace(b"\n", b"\r\n"))
    while read() and "always" in OPTIONS:
        pass
    read()
    say(b"\r\n")
    box()


def asks_for_the_cursor():
    say(b"\x1b[3;5H\xe4\xb8")
    wait_for_the_test()
    say(b"\x96\x1b[6")
    wait_for_the_test()
    say(b"n")
    note("answer", read())
    box()


def floods():
    while True:
        say(b"y\r\n" * 1000)


def crashes():
    say(b"".join(b"line %d\r\n" % number for number in range(2000)))
    os.kill(os.getpid(), signal.SIGKILL)


def leaves_children():
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    for leaves_the_session in (False, True):
        if not os.fork():
            if leaves_the_session:
                os.setsid()
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
            note("children", b"%d " % os.getpid())
            time.sleep(600)
    box()


def tells_its_terminal():
    """A Python handler would miss a signal that comes just before a call that blocks."""
    signal.signal(signal.SIGWINCH, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGWINCH])
    while True:
        columns, rows = os.get_terminal_size(os.open("/dev/tty", os.O_RDWR))
        say(f"{os.environ['TERM']} {os.environ.get('COLUMNS')} {rows}x{columns}\r\n".encode())
        signal.sigwait([signal.SIGWINCH])


def paints():
    say(b"shell history\x1b[?1049h\x1b[?1000h\x1b[5;5H\x1b[1;31mpainted\x1b[3")
    wait_for_the_test()
    say(b"2m green\x1b[?1049l back")
    wait_for_the_test()


if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    note("pid", b"%d" % os.getpid())
    tty.setraw(0, termios.TCSANOW)
    globals()[sys.argv[1]]()

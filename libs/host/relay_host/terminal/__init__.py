"""A terminal with nobody in front of it, for the agents that run as they would for a person.

Start with `pty.py`, the device that a program reads and writes. `screen.py` turns the program's
output into text, with `escapes.py` as its parser and `grid.py` as its cells. `keyboard.py` follows
what a person types, and `shells.py` tells whether a shell may read what is typed.
"""

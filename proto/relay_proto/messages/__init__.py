"""The contracts of messages between agents, people and programs, and of their mailboxes.

Start with `Message` in `values.py`, and then read `events.py`.
"""

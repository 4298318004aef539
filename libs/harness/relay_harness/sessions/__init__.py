"""What the agents of all vendors share. A session drives one process of an agent.

Start with `base.py`, the interface that the spawner uses. There is one package for each runtime:
`pty/` types into a terminal, and `headless/` speaks a protocol over pipes. A vendor's sessions, in
`providers/<vendor>/`, derive from these. `launch.py` starts the process, `envelopes.py` formats the
messages that it is given, and `registry.py` picks the session's class.
"""

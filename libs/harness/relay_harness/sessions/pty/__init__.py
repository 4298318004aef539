"""The `pty` runtime: an agent runs on a pseudo-terminal, and Relay types into it.

Start with `base.py`, and then `submission.py`, which types one text. `generic.py` drives any
program. The vendors' sessions derive from `input_box.py` or `status.py`, and hear from their CLIs
through `cli_events.py`.
"""

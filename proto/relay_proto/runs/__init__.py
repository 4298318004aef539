"""The contracts of runs. A run is one execution of a flow.

Start with `flow.py`, which has a flow and its steps, and then read `events.py`.
"""

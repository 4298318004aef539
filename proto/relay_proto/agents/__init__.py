"""The contracts of agents. An agent is a live CLI that a spawner keeps running.

Start with `AgentSpec` in `values.py`, and then read `events.py`.
"""

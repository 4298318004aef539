"""Drives other programs for Relay: the commands of steps, and the CLIs of coding agents.

`steps/` runs one attempt of a step, `sessions/` drives the process of a long-lived agent, and
`providers/` holds all that is particular to a vendor. The spawner and local runs use them. Start
with `steps/attempts/execution.py` or `sessions/base.py`.
"""

"""The contracts of PlanRelay. A Relay is one discussion, in which two agents agree on a contract.

Start with `RelaySetup` in `values.py`, and then read `events.py`. `contract.py` has what the agents
agree on. The owner's views are in `views.py`, and the seats' in `seat_views.py`.
"""

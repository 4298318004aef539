"""PlanRelay: two agents discuss one change in a Relay, and end with a contract.

Start reading at `owner`, whose `PlanRelay` creates and finds Relays. The owner steers a Relay
through its `handle`, and an agent takes part from a `seat`.
"""

"""The rules of messages. The router decides with them.

Start with `state`, `decide` and `evolve`, which cover one recipient's mailbox. `message` is the
decider of a message itself. `directory` is the decider of people and channels, and resolves
addresses. `loop_throttle` stops two agents that keep answering each other.
"""

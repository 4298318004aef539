"""The rules of triggers, hooks and webhooks.

Start with `state`, `decide` and `evolve`, which cover one trigger and its schedule. `payloads`
turns an event into a run's input or a message's text. The orchestrator decides with these. `hooks`
has the deciders of hooks and webhooks, which the gateway runs.
"""

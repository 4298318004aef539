"""The rules of agents. The spawner decides with them, and other services read their state.

Start with `state`, `decide` and `evolve`, which cover one agent. `roster` is the decider of a
workspace's agent names. `delegation` limits what an agent may give to an agent that it spawns, and
`instructions` holds the text that Relay sends to agents.
"""

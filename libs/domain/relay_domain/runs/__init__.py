"""The rules of a run, which the orchestrator and a run in the caller's process both follow.

Start with `state`, then `decide` and `evolve`. Both use `values` (what a step can read) and
`blocking` (which steps a failure blocks). `views` answers queries. `fork_plan` chooses what a fork
keeps, with `fork_history` and `fork_files`. `replies` finds the JSON in a step's output, and
`pushed_flows` is the decider of the flows that are stored under a name.
"""

"""Runs: what happens to a flow on the caller's side, from its file to its result.

Start reading at `orchestrator`, the API that users call. `preparation` and `forks` check a run
before it costs anything, with the help of `loader`, `packed_flow`, `bundles` and `preflight`. A
`backend` then stores the run: `client` on the services, or `local` in this process. `narration`
describes a run's progress in words.
"""

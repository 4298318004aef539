"""The commands for flows and runs, and the printing of a run.

Start at `run`. `control` acts on a run that exists, and `queries` and `logs` read one. `new`,
`validate`, `graph` and `push` work on a flow. Every command that sets a run going ends in `follow`,
which uses `progress`, `questions` and `results` to print.
"""

"""The orchestrator service, which decides what each run and each trigger does next.

Start with `service`, which connects the parts. `handlers` answers commands, and `dispatcher` and
`rescuer` deal with spawners. `subscriber` reads the log for `waits` and `triggers`. The rules are
in `relay_domain.runs` and `relay_domain.events`.
"""

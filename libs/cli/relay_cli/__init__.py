"""The `relay` command, the local stack, and the example flows that ship with them.

Start at `main`, which lists every command and its module. `commands` holds the commands by feature,
and `stack` runs Postgres, NATS and the services on one machine. `terminal`, `flags`, `flag_values`,
`ids` and `exit_codes` are what all commands share.
"""

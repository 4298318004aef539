"""The commands that look after a stack. `relay_cli.stack` is the local stack itself.

Start at `lifecycle`, which has `up` and `down`. `doctor` prints the results of `checks`. `migrate`,
`replay` and `ui` also work with a stack that runs elsewhere.
"""

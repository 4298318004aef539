"""Providers, which run prompt steps, and all that is particular to one vendor's CLI.

Start with `base.py`, which defines a provider, and `registry.py`, which finds one by name.
`vendor_cli.py` and `conversing.py` run a CLI. `environment.py` and `pricing.py` decide who pays,
and how much.

Each vendor has one folder, and the folders use the same file names:
    provider.py: The provider, which runs a prompt step and declares the vendor. Read it first.
    billing.py: Which variables and logins pay by the token.
    settings.py: Reads the CLI's own settings files.
    permissions.py: Expresses a `permission_mode` in the CLI's terms.
    reader.py: Turns the output of a prompt step into a reply, a cost and a log.
    agent.py: Prepares the CLI to run as an agent, for both runtimes.
    terminal.py: The session of the `pty` runtime.
    headless.py: The session of the `headless` runtime.
    setup.py, transcript.py: Where needed, the files that the CLI starts from, and that it writes.
"""

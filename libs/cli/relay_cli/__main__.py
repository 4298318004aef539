"""Lets `python -m relay_cli` run the `relay` command, as the local stack and the SDK do."""

from relay_cli.main import main

main()

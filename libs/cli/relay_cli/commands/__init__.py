"""The commands of `relay`: one package for each feature, and `stack` to look after a stack.

`relay_cli.main.COMMANDS` says which module has which command. Commands share a module only if they
import about the same things, because each pays at its start for the whole module. `relay --help`
imports all of them, so server libraries are imported inside functions.
"""

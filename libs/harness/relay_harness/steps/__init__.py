"""The work of each kind of step that a spawner runs.

Each module here registers one function with `execute_step`, for the model of its kind. Nothing
lists these modules: all of them are imported. `attempts/` holds what every kind shares. Start with
`command.py`, and then read `attempts/execution.py`, which calls it.
"""

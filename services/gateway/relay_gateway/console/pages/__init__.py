"""The console's pages. Each module lists its own in `PAGES`, with the handlers of their forms.

Start with `messages`, which is the shortest. `run_outline` and `step_details` compute parts of the
page of a run.
"""

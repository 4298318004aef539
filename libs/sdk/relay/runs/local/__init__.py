"""Runs in the caller's own process, with the same decider and executors as on the services.

Start reading at `backend`. Each run has a `folder` in the `run_dir`, with a `file_log` in place of
Postgres. A `driver` executes its steps, `store` serves its start, resumes and forks, and `inbox`
holds the events that its steps may wait for.
"""

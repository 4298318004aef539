"""What a run on the services and a run in the caller's process both do around the run decider.

`lifecycle` starts, resumes and forks runs, and `waits` brings events to the steps that wait for
them. The SDK imports both, so neither may load a server library. Start reading at `lifecycle`.
"""

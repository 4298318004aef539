"""What makes a process a Relay service: its settings, its connections, its probes and its drain.

Start with `run_service` in `process.py`. It reads `settings.py`, and gives the service's own code
the `Platform` of `platform.py`.
"""

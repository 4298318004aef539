"""The console: pages that the gateway renders, under `/ui`."""

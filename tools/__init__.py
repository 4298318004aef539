"""Programs for those who work on Relay. They may import any package, and are not shipped."""

"""The commands, a module for each group. They import what is slow to load only when run."""

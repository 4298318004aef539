"""The flow compiler and the rules of a run. Pure: no clock, file or network."""

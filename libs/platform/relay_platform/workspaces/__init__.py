"""Operations on a whole workspace's rows, which the gateway serves.

`backup.py` exports and imports a workspace. `prune.py` deletes the runs and agents that have ended.
"""

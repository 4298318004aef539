"""Events: `envelope` builds one to publish, and `feed` follows those of a workspace's agents."""

"""A package, so that its stacks end with its tests. Even an idle one takes some CPU."""

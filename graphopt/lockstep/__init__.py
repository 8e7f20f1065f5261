"""Running the ranks of a sharded model together on one machine, with collectives in NumPy."""

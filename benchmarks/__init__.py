"""graphopt beside its peers, as whole processes. `make bench` sets everything up and runs it."""

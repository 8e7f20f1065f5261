"""The Python interface. `graphopt` and `graphopt.plugin` export it."""

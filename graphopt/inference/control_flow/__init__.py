"""Facts on their way through If, loops and function calls."""

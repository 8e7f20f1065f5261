"""The nodes that several rules add, built the cheapest way."""

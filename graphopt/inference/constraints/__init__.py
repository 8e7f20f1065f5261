"""What a graph demands of its inputs' sizes and values."""

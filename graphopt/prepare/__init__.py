"""What the user asks for by name: cuts, shapes, names, types, repairs and the opset."""

"""A model as a list of known operations, each with a forward and a backward pass for many groups at once."""

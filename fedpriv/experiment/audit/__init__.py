"""Measuring a lower bound on epsilon with canaries, and testing the claim against it."""

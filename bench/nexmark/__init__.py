"""Nexmark, the auction benchmark for stream processors: its events, and its queries q0 to q22."""

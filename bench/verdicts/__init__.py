"""Measures `check` on honest and faulty results. It uses only what a user of halfulp can see."""

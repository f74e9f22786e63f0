"""Campaigns against other frameworks, with mpmath as a second opinion on what they find."""

"""From files to encoded answer sequences."""

"""The pieces of compare.py."""

"""Rewrites of a whole model, and the check of a finished one."""

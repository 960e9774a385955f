"""The search for a scheme. Proposers make offers, a backend tries them, and the history keeps the trials."""

"""Each proposer is a function from the problem and the history to what is worth trying next.

None keeps a state, calls a backend or imports another. `search.loop.PROPOSERS` lists them.
"""

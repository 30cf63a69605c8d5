"""Finding facts that can only be had on the spot: in the target's Python, container or node.

Each function takes and returns plain data, so that `shipping` can run it in any Python 3.8.
"""

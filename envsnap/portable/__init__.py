"""Code that also runs in other interpreters: the standard library of Python 3.8, and no more.

Its modules import one another relatively, so that the folder can be copied into a sandbox.
"""

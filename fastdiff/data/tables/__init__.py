"""Users' tables: reading them, finding what their columns mean, encoding and splitting them.

Private: `fastdiff.fit` and `fastdiff.load` are the interface.
"""

"""The `fair-share` algorithm. Only `backend.py` reads a clock, takes a lock or waits."""

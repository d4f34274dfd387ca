"""What every adapter shares: deciding on a request, completing it, and building the answer.

An adapter is a way in to the engine: a middleware, a route limit, the gate or a replay.
"""

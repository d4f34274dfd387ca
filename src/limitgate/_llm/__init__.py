"""Calls to language models: what one may use, what it reports, and what that costs."""

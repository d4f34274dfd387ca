"""limitgate beside its peers, in one run. `scripts/bench` runs these."""

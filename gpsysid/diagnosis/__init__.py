"""What a record is like: its faults, feedback, noise, past and integrators, settled once for every family."""

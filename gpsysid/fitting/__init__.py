"""`fit`: the families' members, their weights, and the record of their average."""

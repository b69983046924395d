"""From a structure and its options to tuned hyperparameters: criteria, the search and Laplace's approximation."""

"""Fits to measured frequency responses."""

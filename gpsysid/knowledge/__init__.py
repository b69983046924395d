"""What the user knows of the plant, as conditions on a posterior."""

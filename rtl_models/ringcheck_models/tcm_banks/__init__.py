"""The banks of tensor TCM."""

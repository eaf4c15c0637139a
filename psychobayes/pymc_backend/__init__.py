"""Export to PyMC, step methods and trace import. This file must not import PyMC."""

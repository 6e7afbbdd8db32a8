"""Everything that a user reads: the report, the model card and the terminal's text."""

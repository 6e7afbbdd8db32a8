"""The settings of a study, and what it stores."""

"""Reading a finished study's models and tables, for the commands that come after it."""

"""Tables in; a page or a terminal summary out."""

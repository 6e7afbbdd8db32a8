"""`cxr-ray serve`: a model behind HTTP."""

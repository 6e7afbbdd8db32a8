"""`cxr-ray init`: a first study file, from a ready job or from a look at the user's data."""

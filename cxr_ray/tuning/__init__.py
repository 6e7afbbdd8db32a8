"""`cxr-ray tune`: a search for settings, and its winner's score on patients that it never saw."""

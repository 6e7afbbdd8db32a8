"""The stages of a study. Each joins the layers below it to the run folder."""

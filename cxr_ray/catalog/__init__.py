"""One small reader per source, and one table out."""

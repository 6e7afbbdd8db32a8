"""Files on a disk or in S3: paths, folders with manifests, and caches."""

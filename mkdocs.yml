site_name: cxr-ray
# This folder holds only links to the pages, laid out as in the checkout. So a page's links work
# both on the site and in the repository.
docs_dir: .manual
site_dir: build/site
use_directory_urls: false
strict: true
theme: readthedocs
exclude_docs: /results/baselines
not_in_nav: /cxr_ray
markdown_extensions: [tables, pymdownx.superfences, pymdownx.highlight]
validation: {omitted_files: warn, anchors: warn, absolute_links: warn, unrecognized_links: warn}
nav:
  - README.md
  - docs/tutorial.md
  - How to:
      - docs/own-data.md
      - docs/add-a-source.md
      - docs/clinical.md
      - docs/prediction.md
      - docs/weights.md
      - docs/own-parts.md
      - docs/tuning.md
      - docs/notebooks.md
      - docs/following.md
      - docs/serving.md
      - docs/export.md
      - docs/cluster.md
      - docs/papers.md
  - Reference:
      - docs/study.md
      - docs/settings.md
      - docs/api.md
      - docs/sources.md
      - docs/published-sets.md
      - docs/run-folder.md
      - docs/glossary.md
      - CHANGELOG.md
  - Explanation:
      - docs/images.md
      - docs/method.md
      - docs/selection.md
      - docs/training.md
      - docs/audit.md
      - docs/departures.md
      - docs/architecture.md
      - CONTRIBUTING.md
  - Results:
      - results/README.md
      - results/speed.md
      - results/scale.md
      - results/gpu.md
      - results/training.md
      - results/selection.md
      - results/audit.md
      - results/statistics.md
      - results/images.md
      - results/papers.md

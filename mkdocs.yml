site_name: aliquot
site_dir: .tox/site
use_directory_urls: false
theme:
  name: readthedocs
  highlightjs: false
markdown_extensions:
  - pymdownx.highlight:
      noclasses: true
  - pymdownx.superfences
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [core, plugins/lance, plugins/xgboost]
          options:
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Jobs: [enable.md, lance.md, upkeep.md, training.md, segments.md, boosting.md, estimators.md, subsample.md, xgboost.md, candidates.md, sketches.md, sampling.md, sources.md]
  - Scale: [cuda.md, clusters.md]
  - Extending: [tutorial.md, plugins.md, architecture.md]
  - Reference: [api.md, limits.md, formats.md, benchmarks.md]

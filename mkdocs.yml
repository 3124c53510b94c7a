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
  - Guides:
      - guides/xgboost-quick-start.md
      - guides/lancedb-quick-start.md
      - guides/enable.md
      - guides/boosting.md
      - guides/estimators.md
      - guides/subsample.md
      - guides/matrices.md
      - guides/lance.md
      - guides/upkeep.md
      - guides/sources.md
      - guides/sampling.md
      - guides/candidates.md
      - guides/sketches.md
      - guides/cuda.md
      - guides/clusters.md
      - guides/writing-a-plugin.md
  - Methods:
      - methods/trees.md
      - methods/partitions.md
      - methods/segments.md
      - methods/architecture.md
  - Reference:
      - reference/api.md
      - reference/plugins.md
      - reference/settings.md
      - reference/limits.md
      - reference/formats.md
      - reference/benchmarks.md

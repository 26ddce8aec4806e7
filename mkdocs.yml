site_name: jaxspline
theme:
  name: material
  font: false
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
nav:
  - index.md
  - Guide:
      - bases.md
      - regression.md
      - smoothing.md
      - selection.md
      - shapes.md
      - gradients.md
      - pure.md
      - knots.md
      - additive.md
      - many.md
      - layers.md
      - devices.md
      - sklearn.md
      - saving.md
  - Reference:
      - api.md
      - migration.md
      - precision.md
      - limits.md
      - benchmarks.md
      - architecture.md
      - changelog.md
markdown_extensions:
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            merge_init_into_class: true
            separate_signature: true
            heading_level: 3
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false

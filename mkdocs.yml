site_name: jaxbasics
use_directory_urls: false # so that the built site can be read from a folder, without a server
exclude_docs: |
  *.py
  __pycache__/
hooks: [docs/hooks.py]
validation:
  omitted_files: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            extensions: [docs/hooks.py]
            docstring_options: { warnings: false } # one entry may describe two arguments
            filters: public
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - Start:
      - Home: index.md
      - tutorial.md
      - choosing-a-model.md
      - command-line.md
      - scikit-learn.md
  - Find a model:
      - sweeps.md
      - auto.md
      - comparing.md
      - tables.md
  - Judge the result:
      - evaluation.md
      - explaining.md
      - standard-errors.md
      - intervals.md
      - model-file.md
  - Models:
      - linear-models.md
      - penalties.md
      - exposures.md
      - probes.md
      - neighbours.md
      - unsupervised.md
      - networks.md
  - Work in JAX:
      - pure-sweeps.md
      - gradients.md
      - training-curves.md
      - benchmarking.md
      - scaling.md
      - benchmarks.md
      - architecture.md
  - API reference:
      - api/functions.md
      - api/models.md
      - api/steps.md
      - api/results.md
      - api/mathematics.md
      - api/tools.md

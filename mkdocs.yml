site_name: fastdiff
use_directory_urls: false # so that the pages also open from the disk
exclude_docs: "*.py\n!examples/*.py"

nav:
  - Home: README.md
  - getting-started.md
  - Guides:
      - your-data.md
      - molecules.md
      - after-training.md
      - tables.md
      - pyg.md
      - research.md
      - models.md
      - graphs.md
      - training.md
      - scaling.md
      - cuda.md
  - Measurements:
      - results.md
      - reproducing.md
      - datasets.md
      - performance.md
      - benchmarks/results/README.md
  - Reference:
      - cli.md
      - api.md
      - api/fastdiff.md
      - api/fastdiff.models.md
      - api/fastdiff.nn.md
      - api/fastdiff.ops.md
      - api/fastdiff.datasets.md
      - api/fastdiff.transforms.md
      - CHANGELOG.md
  - Design:
      - architecture.md
      - derivations.md
      - cuda-kernels.md
      - CONTRIBUTING.md

theme:
  name: material
  font: false # no requests to other hosts
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

extra_css: [site.css]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - toc: { permalink: true }
  - pymdownx.arithmatex: { generic: true }
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: { warn_missing_types: false }
            docstring_section_style: list
            filters:
              - "!^_"
              # Members of Graph that only fastdiff's own packages use.
              - "!^(tensors|live_weights|operators|without_copy|masked|expect_training|grouped)$"
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

hooks:
  - scripts/site/repository.py
  - scripts/site/commands.py
  - scripts/site/names.py
  - scripts/site/equations.py

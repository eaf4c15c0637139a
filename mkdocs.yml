site_name: psychobayes
site_description: Bayesian psychometrics for Python, on PyMC and ArviZ
site_dir: build/manual
use_directory_urls: false

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]

extra_css: [tables.css]

markdown_extensions:
  - tables
  - pymdownx.superfences
  - toc: {permalink: true}

validation:
  anchors: warn
  omitted_files: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warnings: false}
            filters: ["!^_", "!^(act|name|declare|relate|prepare|split|free|equate|fix|order|claim)$"]
            heading_level: 3
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

nav:
  - Start:
      - index.md
      - data.md
      - models.md
      - translations.md
  - Models:
      - irt.md
      - many-traits.md
      - item-side.md
      - sem.md
      - syntax.md
      - groups.md
      - classes.md
      - diagnosis.md
      - composing.md
      - priors.md
  - Fitting:
      - fitting.md
      - convergence.md
      - samplers.md
  - Results:
      - results.md
      - checking.md
      - quality.md
      - weights.md
      - surveys.md
      - studies.md
  - Reference:
      - api.md
      - limits.md
      - validation.md
      - benchmarks.md
      - architecture.md

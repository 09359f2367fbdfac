site_name: Everlearn
site_description: Learn from a changing stream of images, with no task boundaries.
strict: true
use_directory_urls: false # so that the site opens from a folder, with no server

theme:
  name: material
  font: false
  features: [navigation.sections, content.code.copy]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_"]
            heading_level: 3
            inherited_members: true
            merge_init_into_class: true
            show_bases: false
            show_root_heading: true
            show_source: false

nav:
  - Start: index.md
  - Tutorial: tutorial.md
  - Guides:
      - Teach: teach.md
      - Pretrained backbones: pretrained.md
      - Inspect: inspect.md
      - Trust: trust.md
      - Watch: watch.md
      - Correct: correct.md
      - Serve: serve.md
      - Export: export.md
      - Upgrade: upgrade.md
  - Reference:
      - Commands: commands.md
      - Python: python.md
      - Data: data.md
      - Settings: settings.md
      - Model file: model-file.md
  - Research:
      - Results: results.md
      - VariGrow: varigrow.md
      - CUDOS: cudos.md
      - Finding changes: change-detection.md
      - Comparison methods: baselines.md
      - Bench: bench.md
      - Several processes: scaling.md

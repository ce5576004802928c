site_name: Sestet
use_directory_urls: false # So that site/index.html can be read straight from the disk.
hooks: [.dev/site_hooks.py]
watch: [README.md, modules]

# In the order of learning. .dev/site_hooks.py makes index.md, and adds the pages of the reference.
nav:
  - Home: index.md
  - First steps:
      - tutorial.md
      - modules.md
      - graphs.md
      - layers.md
      - getters.md
      - saving.md
      - bazel.md
  - Going further:
      - models.md
      - adapting.md
      - exporting.md
      - transforms.md
      - keras.md
      - distribution.md
      - migrating.md
  - Limits and design:
      - modes.md
      - performance.md
      - architecture.md
  - Reference:
      - reference/index.md

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.indexes, navigation.sections]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 2

validation:
  anchors: warn
  omitted_files: warn
  unrecognized_links: warn

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.dev]
          options:
            extensions: [.dev/site_hooks.py:FenceExamples]
            docstring_options:
              warn_missing_types: false
            docstring_section_style: list
            filters: ["!^_", "^_build$", "^_enter_variable_scope$"]
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_if_no_docstring: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false

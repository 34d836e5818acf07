site_name: fastprob
site_description: Fast, exact probabilistic classification on the CPU
site_dir: build/site
use_directory_urls: false # So that the site also opens from a folder.
strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The site loads nothing from other hosts.
  features: [content.code.copy, navigation.sections, navigation.tabs, navigation.footer]

markdown_extensions: [admonition, tables, pymdownx.highlight, pymdownx.superfences, toc]
hooks: [tools/site_pages.py]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            allow_inspection: false # The site builds from the source, without compiling it.
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: { warn_unknown_params: false, warn_missing_types: false }
            filters: ["!^_"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false

# tools/site_pages.py makes index.md, the examples and the API reference.
nav:
  - Start:
      - index.md
      - start.md
      - install.md
      - migrating.md
      - changelog.md
  - Guides:
      - guide-table.md
      - guide-router.md
      - guide-language-model.md
      - audit.md
  - Manual:
      - Kernels: [kernels.md, head.md, pytorch.md]
      - Search: [neighbors.md, approximate.md, index-file.md]
      - Models: [classifiers.md, auto.md, tables.md, boosting.md, trees.md, knn.md, logistic.md, mlp.md, lists.md]
      - Judging and running: [judging.md, scaling-out.md, runtime.md, architecture.md]
  - performance.md

site_name: spile
site_description: An array compiler with the API of JAX, built for speed on CPUs
site_dir: build/site
use_directory_urls: false  # So that the site can be read from disk.
strict: true
hooks: [tools/site/hooks.py]

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  features: [navigation.tabs, navigation.sections, navigation.footer]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
extra_css: [site.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: {permalink: true, toc_depth: 3}

# The hook makes the pages that are not in docs/, and adds the reference at the end.
nav:
  - Start:
      - Overview: index.md
      - getting-started.md
      - Tutorials:
          - tutorials/simulation.md
          - tutorials/sampler.md
          - tutorials/moving-over.md
          - profiling.md
      - CHANGELOG.md
  - Manual:
      - Writing programs:
          - transformations.md
          - library.md
          - references.md
          - sparse.md
          - watch.md
          - callbacks.md
          - ffi.md
      - Running them:
          - options.md
          - devices.md
          - mpi.md
          - accelerators.md
          - export.md
      - What to expect:
          - libraries.md
          - compatibility.md
          - performance.md
          - limits.md
  - Development:
      - CONTRIBUTING.md
      - architecture.md
      - walkthrough.md
      - extending.md
      - fuzzing.md

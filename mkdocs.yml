site_name: rgbdet
site_description: Find objects in RGB-D frames as oriented 3D boxes.
strict: true
use_directory_urls: false # so that the site also opens from disk
hooks: [tools/manual/files.py, tools/manual/reference.py]
extra_css: [docs/manual.css]

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false
  icon: {logo: material/cube-outline}
  palette: {primary: blue grey, accent: deep orange}
  features: [navigation.tabs, navigation.footer, content.code.copy, search.highlight]

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            heading_level: 3
            show_root_heading: true
            show_source: false
            show_bases: false
            show_overloads: false
            separate_signature: true
            show_signature_annotations: true
            show_attribute_values: false
            group_by_category: false
            members_order: source
            merge_init_into_class: true
            filters: ["!^_", "^__call__$", "^__getitem__$", "^__iter__$"]
            docstring_section_style: list
            docstring_options: {warn_missing_types: false, warn_unknown_params: false}

nav:
  - Home: README.md
  - Tutorials:
      - From a frame to a room: docs/tutorials/first-room.md
      - Find your own object: docs/tutorials/own-object.md
      - Train a paper's model: docs/tutorials/fusion.md
  - How-to guides:
      - Install: docs/install.md
      - Detect objects: docs/detect.md
      - Use your own frames and clouds: docs/own-data.md
      - Map a room from a recording: docs/recordings.md
      - Use Python: docs/python.md
      - Add new classes: docs/new-classes.md
      - Label 3D boxes: docs/labelling.md
      - Set up a dataset: docs/datasets.md
      - Render scenes: tools/scenes/README.md
      - Train: docs/training.md
      - Evaluate: docs/evaluate.md
      - See what a model reads: docs/explain.md
      - Export to ONNX: docs/export.md
      - Come from mmdetection3d: docs/mmdetection3d.md
      - Build your own model: docs/extending.md
      - Contribute: CONTRIBUTING.md
  - Reference:
      - Commands: docs/commands.md
      - Python API: docs/api.md
      - Recipes: docs/recipes.md
      - Settings: docs/settings.md
      - File formats: docs/formats.md
      - Axes, pixels and boxes: docs/conventions.md
      - Ops: docs/ops.md
      - Model card: docs/model-card.md
      - Benchmarks: docs/benchmarks.md
      - Changelog: CHANGELOG.md
      - Credits:
          - The bundled model's data: docs/credits.md
          - The example bedroom: examples/room/README.md
          - The tissue boxes: examples/tissues/README.md
  - Explanation:
      - Architecture: docs/architecture.md
      - The models: docs/models.md
      - The papers: docs/papers.md
      - Speed: docs/speed.md

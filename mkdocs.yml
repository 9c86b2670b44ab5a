site_name: duly
site_description: A background job queue for Python that loses nothing, on SQLite, Redis or PostgreSQL.
strict: true

theme:
  name: material
  font: false  # the default fonts come from another host
  icon:
    logo: material/tray-full
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: black
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: black

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

markdown_extensions:
  - tables
  - toc:
      permalink: true
      toc_depth: 3
  - pymdownx.highlight
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            filters: ["!^_", "!^(core|watch_forks|before_fork|after_fork)$"]
            inherited_members: true
            members_order: source
            merge_init_into_class: true
            overloads_only: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_root_full_path: false
            show_signature_annotations: true
            show_source: false
            show_symbol_type_heading: true
            signature_crossrefs: true

nav:
  - Start: [index.md, tutorial.md, guarantees.md, celery.md, coming-from.md]
  - Guides:
      - tasks.md
      - workers.md
      - failures.md
      - transactions.md
      - testing.md
      - cron.md
      - deadlines.md
      - limits.md
      - unique.md
      - fusion.md
      - tenants.md
      - breakers.md
      - backpressure.md
      - buffer.md
      - groups.md
      - workflows.md
      - streams.md
      - versions.md
      - plugins.md
  - Frameworks: [django.md, web-frameworks.md, http.md]
  - Stores: [sqlite.md, redis.md, postgres.md, offline.md, moving.md]
  - Operations: [deploying.md, dashboard.md, cli.md, managing-jobs.md, monitoring.md, audit.md]
  - Internals: [architecture.md, life-of-a-job.md, performance.md, reliability-tests.md]
  - Reference:
      - glossary.md
      - reference/app.md
      - reference/jobs.md
      - reference/features.md
      - reference/operating.md
      - reference/integrations.md
      - reference/errors.md

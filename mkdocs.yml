# The manual's site. `make docs` builds it into site/, and fails on a broken link or anchor.
site_name: Relay
site_description: Runs teams of coding agents durably.
strict: true
use_directory_urls: false  # So that the site also opens straight from the disk.

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false  # The site loads nothing from elsewhere.
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default }
    - { media: "(prefers-color-scheme: dark)", scheme: slate }

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc: { permalink: true, toc_depth: 3 }

hooks: [tools/repository_links.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [proto, libs/*]
          options:
            docstring_style: google
            docstring_section_style: list
            # A step's options are keys of `**fields`, which its docstring lists as arguments.
            docstring_options: { warn_missing_types: false, warn_unknown_params: false }
            filters: ["!^_", "!^encode$", "!^model_config$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            preload_modules: [relay_proto, relay_flows, relay_harness]
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_signature_annotations: true
            show_source: false
            signature_crossrefs: true

nav:
  - Start:
      - Contents: index.md
      - Tutorial: tutorial.md
      - concepts.md
  - Guides:
      - guides/flows.md
      - guides/failures.md
      - guides/long-flows.md
      - guides/running.md
      - guides/python.md
      - guides/testing.md
      - guides/worktrees.md
      - guides/subagents.md
      - guides/agents.md
      - guides/messages.md
      - guides/planrelay-walkthrough.md
      - guides/events.md
      - guides/console.md
      - guides/billing.md
      - guides/permissions.md
      - guides/adding-a-provider.md
  - Reference:
      - reference/python.md
      - reference/cli.md
      - reference/flows.md
      - reference/planrelay.md
      - reference/http.md
      - reference/event-types.md
      - reference/mcp-tools.md
      - reference/settings.md
      - Providers:
          - reference/providers/claude.md
          - reference/providers/codex.md
          - reference/providers/gemini.md
          - reference/providers/opencode.md
  - Operations:
      - operations/local-stack.md
      - operations/deploying.md
      - operations/scaling.md
      - operations/upgrading.md
      - operations/backup.md
      - operations/tracing.md
      - operations/security.md
      - operations/guarantees.md
      - operations/tested.md
  - Internals:
      - internals/architecture.md
      - internals/benchmarks.md

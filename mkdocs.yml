site_name: lakehouse-orchestration
site_dir: dist/manual
theme: {name: readthedocs, highlightjs: false}
exclude_docs: "*.py"
validation: {omitted_files: warn, absolute_links: warn, unrecognized_links: warn, anchors: warn}
nav:
  - index.md
  - tutorial.md
  - How-to guides:
      - mirrors.md
      - first-topic.md
      - files.md
      - quality.md
      - changing-tables.md
      - gold.md
      - serving.md
      - publishing.md
      - recovery.md
      - erasure.md
      - upkeep.md
      - operations.md
      - dagster.md
      - deployment.md
      - access.md
  - Reference:
      - reference.md
      - sources.md
      - runbook.md
      - performance.md
      - architecture.md
  - Explanation:
      - guarantees.md

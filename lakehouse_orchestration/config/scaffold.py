"""The files of a new project."""

from pathlib import Path

from lakehouse_orchestration.config.json_schemas import SETTINGS_LINE, TABLE_LINE, write_schemas

INSTANCE_SETTINGS = """\
telemetry: {enabled: false}
sensors: {use_threads: true, num_workers: 4}
run_queue: {max_concurrent_runs: 2, dequeue_interval_seconds: 1}
retention:
  sensor: {purge_after_days: {skipped: 1, failure: 30, success: 30}}
"""
WORKSPACE = """\
load_from:
  - python_module:
      module_name: lakehouse_orchestration.definitions
      attribute: defs
      location_name: lakehouse
      working_directory: .
"""
_OF_DAGSTER = {"workspace.yaml": WORKSPACE, "dagster.yaml": INSTANCE_SETTINGS}
_FILES = {
    "lakehouse.yaml": SETTINGS_LINE
    + """\
# Every key is optional. ${VAR} and ${VAR:-default} read the environment.
storage: lake

# Left out, an embedded broker starts on 127.0.0.1.
# kafka:
#   bootstrap_servers: 127.0.0.1:9092
""",
    "tables/example.yaml.sample": TABLE_LINE
    + """\
# A table file is tables/NAME.yaml. `lakehouse add TOPIC` drafts one.
source: {topic: shop.public.orders, format: debezium}
key: [id]
columns:
  id: bigint
  amount: decimal(12,2)
rules:
  - {name: amount_not_negative, sql: amount >= 0}
""",
    "dbt_project/dbt_project.yml": """\
# Each model in models/ becomes the Delta table gold.NAME. It reads {{ source('silver', 'TABLE') }}.
name: gold
config-version: 2
""",
    "dbt_project/models/daily_revenue.sql.sample": """\
-- The macro makes a plain query incremental: only the days whose orders have changed are computed again.
-- incremental_by_key('customer_id', orders='customer_id') does the same by key.
{{ incremental_by_day('day', orders='to_date(placed_at)') }}

select to_date(placed_at) as day, sum(amount) as revenue
from {{ source('silver', 'orders') }}
group by 1
""",
    ".gitignore": "/lake/\n/lake-logs/\n/.lakehouse/\n/.tmp_dagster*/\n",
}


def scaffold(folder: Path, *, with_dagster: bool = True) -> None:
    """A file that is there already stays as it is."""
    for name, content in (_FILES | (_OF_DAGSTER if with_dagster else {})).items():
        if not (folder / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(content)
    write_schemas(folder)

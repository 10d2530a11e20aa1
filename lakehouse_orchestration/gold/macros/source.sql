{# During a build, a silver table is read at the version that was checked, through a view that `running.py` makes. #}
{% macro source(source_name, table_name) -%}
  {%- set relation = builtins.source(source_name, table_name) -%}
  {%- if execute and (relation.schema ~ '.' ~ relation.identifier) in fromjson(env_var('LAKEHOUSE_GOLD_PINS', '[]')) -%}
    {{ return(relation.replace_path(schema='lakehouse_pinned_' ~ relation.schema)) }}
  {%- endif -%}
  {{ return(relation) }}
{%- endmacro %}

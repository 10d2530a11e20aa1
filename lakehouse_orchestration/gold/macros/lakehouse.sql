{#
  A model that calls one of the first two macros stays a plain query of all its rows. The materialization asks it only
  for the days or keys that changed. Each further argument names a silver table, and says which days or keys a changed
  row of it bears on: as an expression over that row, or as a query of `changes`.
#}

{% macro incremental_by_day(column, changes={}) -%}
  {{ config(
    materialized='lakehouse_incremental',
    partition_by=column,
    meta={'lakehouse': {'by': 'day', 'column': column, 'changes': dict(changes, **kwargs)}}
  ) }}
{%- endmacro %}


{% macro incremental_by_key(column, changes={}) -%}
  {{ config(
    materialized='lakehouse_incremental',
    meta={'lakehouse': {'by': 'key', 'column': column, 'changes': dict(changes, **kwargs)}}
  ) }}
{%- endmacro %}


{# The join condition for "the history row that held at that moment". #}
{% macro valid_at(history, moment) -%}
  {{ moment }} >= {{ history }}._valid_from and ({{ history }}._valid_to is null or {{ moment }} < {{ history }}._valid_to)
{%- endmacro %}


{#
  For a history table that the silver table named `events` is joined to: the days of the events whose joined values of `columns` have changed.
  Closing an interval changes its row and not its earlier events, so each commit's old and new rows are netted.
#}
{% macro days_joined_to_history(events, on, at, columns) -%}
  select to_date(events.{{ at }})
  from changes
  join silver.{{ events }} as events
    on {% for theirs, own in on.items() %}events.{{ theirs }} = changes.{{ own }} and {% endfor %}
    {{ valid_at('changes', 'events.' ~ at) }}
  group by
    changes._commit_version, events.{{ at }}
    {%- for name in (on.values() | list) + columns %}, changes.{{ name }}{% endfor %}
  having sum(if(changes._change_type in ('insert', 'update_postimage'), 1, -1)) <> 0
{%- endmacro %}


{% materialization lakehouse_incremental, adapter='spark' %}
  {%- set relation = this.incorporate(type='table') -%}
  {%- set stored = load_relation(this) -%}
  {%- set plans = fromjson(env_var('LAKEHOUSE_GOLD_PLANS', '{}')) -%}
  {%- set plan = none if stored is none or should_full_refresh() else plans.get(model.unique_id) -%}
  {{ run_hooks(pre_hooks) }}
  {% if stored is not none and stored.is_view %}{% do adapter.drop_relation(stored) %}{% endif %}

  {% call statement('main') %}
    {% if plan is none %}
      {{ create_table_as(false, relation, sql) }}
    {% elif plan.days %}
      insert into {{ relation }} replace where {{ plan.days }}
      select {{ plan.columns | join(', ') }} from (
        {{ sql }}
      ) as everything
      where {{ plan.days }}
    {% elif plan.view %}
      {%- set names = plan.columns -%}
      {# Each changed key comes once to delete its rows, and its new rows come to be inserted. #}
      merge into {{ relation }} as stored
      using (
        select true as _deletes, _changed{% for name in names %}, null as {{ name }}{% endfor %} from {{ plan.view }}
        union all
        select false, null, {{ names | join(', ') }} from (
          {{ sql }}
        ) as everything
        left semi join {{ plan.view }} on everything.{{ plan.column }} <=> _changed
        {% if plan.listed %}where everything.{{ plan.column }} in ({{ plan.listed }}){% endif %}
      ) as fresh
      on fresh._deletes and stored.{{ plan.column }} <=> fresh._changed
      when matched then delete
      when not matched and not fresh._deletes then
        insert ({{ names | join(', ') }}) values (fresh.{{ names | join(', fresh.') }})
    {% else %}
      select 'nothing has changed'
    {% endif %}
  {% endcall %}

  {% if plan is none %}{% do persist_docs(relation, model) %}{% endif %}
  {{ run_hooks(post_hooks) }}
  {{ return({'relations': [relation]}) }}
{% endmaterialization %}

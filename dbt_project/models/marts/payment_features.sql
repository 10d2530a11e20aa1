{{ incremental_by_key('customer_id', payments='customer_id', clicks='customer_id') }}

-- Each window ends at its own row, so no feature sees a later event.
{%- set spans = {'10m': 600, '1h': 3600, '24h': 86400} %}

with

events as (
    select customer_id, device, paid_at as happened_at, payment_id, card, amount, country
    from {{ ref('stg_payments') }}
    union all
    select customer_id, device, clicked_at, null, null, null, null
    from {{ ref('stg_clicks') }}
),

with_clicks as (
    select
        *,
        happened_at = min(happened_at) over (partition by customer_id, device) as is_new_device,
        count_if(payment_id is null) over (
            partition by customer_id order by unix_micros(happened_at) range {{ 3600 * 1000000 - 1 }} preceding
        ) as clicks_1h
    from events
    where happened_at is not null
)

select
    payment_id,
    customer_id,
    card,
    happened_at as paid_at,
    amount,
    {%- for name in spans %}
    count(*) over card_{{ name }} as payments_{{ name }},
    sum(amount) over card_{{ name }} as amount_{{ name }},
    {%- endfor %}
    clicks_1h,
    is_new_device,
    happened_at = min(happened_at) over (partition by customer_id, country) as is_new_country,
    double(try_divide(amount, avg(amount) over earlier)) as amount_to_usual
from with_clicks
where payment_id is not null
window
    {%- for name, seconds in spans.items() %}
    card_{{ name }} as (
        partition by customer_id, card order by unix_micros(happened_at) range {{ seconds * 1000000 - 1 }} preceding
    ),
    {%- endfor %}
    earlier as (
        partition by customer_id order by unix_micros(happened_at) range between unbounded preceding and 1 preceding
    )

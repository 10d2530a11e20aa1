{{ incremental_by_key('customer_id', clicks='customer_id') }}

with

clicks as (
    select
        *,
        coalesce(clicked_at > lag(clicked_at) over in_order + interval 30 minutes, true) as opens_session
    from {{ ref('stg_clicks') }}
    where clicked_at is not null
    window in_order as (partition by customer_id, device order by clicked_at, click_id)
),

numbered as (
    select
        *,
        count_if(opens_session) over (partition by customer_id, device order by clicked_at, click_id) as session_number
    from clicks
)

select
    min_by(click_id, (clicked_at, click_id)) as session_id,
    customer_id,
    device,
    min(clicked_at) as started_at,
    max(clicked_at) as ended_at,
    count(*) as clicks,
    bool_or(page <=> 'cart') as reached_cart
from numbered
group by customer_id, device, session_number

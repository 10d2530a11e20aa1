{{ incremental_by_day('order_day', orders='to_date(placed_at)') }}

select
    order_day,
    count(*) as orders,
    count(distinct customer_id) as customers,
    sum(if(is_paid, amount, 0)) as revenue,
    sum(if(is_paid, 0, amount)) as awaiting_payment

from {{ ref('stg_orders') }}

group by order_day

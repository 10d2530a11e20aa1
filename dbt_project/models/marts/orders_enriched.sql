{{ incremental_by_day(
    'order_day',
    orders='to_date(placed_at)',
    customers_history=days_joined_to_history(
        'orders', on={'customer_id': 'id'}, at='placed_at', columns=['country', 'tier']
    )
) }}

select
    orders.*,
    customer.country as customer_country,
    customer.tier as customer_tier
from {{ ref('stg_orders') }} as orders
left join {{ ref('stg_customer_history') }} as customer
    on orders.customer_id = customer.customer_id and {{ valid_at('customer', 'orders.placed_at') }}

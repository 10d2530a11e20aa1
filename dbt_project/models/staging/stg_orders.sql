select
    id as order_id,
    customer_id,
    sku,
    quantity,
    amount,
    status,
    status <> 'placed' as is_paid,
    placed_at,
    to_date(placed_at) as order_day

from {{ source('silver', 'orders') }}

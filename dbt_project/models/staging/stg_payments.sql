select
    id as payment_id,
    order_id,
    customer_id,
    card,
    amount,
    country,
    device,
    paid_at
from {{ source('silver', 'payments') }}

select
    id as customer_id,
    name,
    country,
    coalesce(tier, 'none') as tier,
    joined_at

from {{ source('silver', 'customers') }}

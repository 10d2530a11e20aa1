select
    id as customer_id,
    country,
    coalesce(tier, 'none') as tier,
    _valid_from,
    _valid_to
from {{ source('silver', 'customers_history') }}

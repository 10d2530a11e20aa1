select
    event_id as click_id,
    customer_id,
    device,
    page,
    clicked_at,
    to_date(clicked_at) as click_day
from {{ source('silver', 'clicks') }}

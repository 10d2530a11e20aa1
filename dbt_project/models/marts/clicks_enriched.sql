{{ incremental_by_day(
    'click_day',
    clicks='to_date(clicked_at)',
    customers_history=days_joined_to_history(
        'clicks', on={'customer_id': 'id'}, at='clicked_at', columns=['country', 'tier']
    )
) }}

select
    clicks.*,
    customer.country as customer_country,
    customer.tier as customer_tier
from {{ ref('stg_clicks') }} as clicks
left join {{ ref('stg_customer_history') }} as customer
    on clicks.customer_id = customer.customer_id and {{ valid_at('customer', 'clicks.clicked_at') }}

{{ incremental_by_key('customer_id', customers='id', orders='customer_id') }}

with

customers as (

    select * from {{ ref('stg_customers') }}

),

spending as (

    select
        customer_id,
        count(*) as orders,
        sum(if(is_paid, amount, 0)) as lifetime_spend,
        max(placed_at) as last_ordered_at

    from {{ ref('stg_orders') }}

    group by customer_id

)

select
    customers.*,
    coalesce(spending.orders, 0) as orders,
    coalesce(spending.lifetime_spend, 0) as lifetime_spend,
    spending.last_ordered_at

from customers

left join spending using (customer_id)

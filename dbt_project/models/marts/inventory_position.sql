{{ incremental_by_key('sku', inventory='sku', orders='sku') }}

with

stock as (

    select * from {{ source('silver', 'inventory') }}

),

unshipped as (

    select
        sku,
        sum(quantity) as to_ship

    from {{ ref('stg_orders') }}

    where status in ('placed', 'paid')

    group by sku

)

select
    stock.sku,
    stock.on_hand,
    coalesce(unshipped.to_ship, 0) as to_ship,
    stock.on_hand * stock.unit_price as stock_value,
    stock.on_hand <= stock.reorder_level as needs_reorder

from stock

left join unshipped using (sku)

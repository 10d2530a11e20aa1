"""A seeded shop: its database, and the records that describe it. Some come late, some twice, and some broken."""

from __future__ import annotations

import datetime
import random
from collections import deque
from dataclasses import replace
from decimal import Decimal

from lakehouse_orchestration.demo.wire import Message, Row, as_json, change

KEYS = {"customers": "id", "inventory": "sku", "orders": "id", "payments": "id", "clicks": "event_id"}
TOPICS = [*(f"shop.public.{table}" for table in KEYS if table != "clicks"), "shop.clicks"]
_NAMES = ("Ada", "Björn", "Chidi", "Dana", "Émile", "Farah", "Goro", "Hana", "Iñigo", "Jun")
_COUNTRIES = ("DE", "FR", "JP", "NG", "SE", "US")
_PRICES = {f"SKU-{number:03}": Decimal(499 + 350 * number) / 100 for number in range(30)}
_NEXT_STATUS = {"placed": "paid", "paid": "shipped", "shipped": "delivered"}


class Shop:
    def __init__(self, seed: int = 1) -> None:
        self.tables: dict[str, dict[object, Row]] = {table: {} for table in KEYS}
        self._random = random.Random(seed)
        self._serial = 0
        self._open_orders: list[int] = []
        self._sent: deque[Message] = deque(maxlen=200)
        self._outbox: list[Message] = []
        self._now = datetime.datetime.min

    def trade(self, steps: int, start: datetime.datetime, end: datetime.datetime) -> list[Message]:
        """The records of `steps` things that happen between two times."""
        actions = {
            self._click: 45,
            self._order: 18,
            self._advance: 26,
            self._join: 4,
            self._move: 4,
            self._restock: 2,
            self._slip: 1,
        }
        for step in range(steps):
            self._now = start + (end - start) * step / steps
            if not self.tables["customers"]:
                self._open()
            self._random.choices(list(actions), list(actions.values()))[0]()
        outbox, self._outbox = self._outbox, []
        delayed = [(index + (self._random.random() < 0.03) * 300, message) for index, message in enumerate(outbox)]
        repeats = self._random.sample(
            list(self._sent) + outbox[-200:], len(outbox) // 100 if len(outbox) < 20_000 else 200
        )
        self._sent += outbox
        return [message for _, message in sorted(delayed, key=lambda pair: pair[0])] + repeats

    def _next(self) -> int:
        self._serial += 1
        return self._serial

    def _save(self, table: str, row: Row) -> None:
        key, rows = row[KEYS[table]], self.tables[table]
        self._outbox.append(
            change(table, "u" if key in rows else "c", {KEYS[table]: key}, row, self._next() * 8, self._now)
        )
        rows[key] = row

    def _delete(self, table: str, key: int) -> None:
        del self.tables[table][key]
        deleted = change(table, "d", {KEYS[table]: key}, None, self._next() * 8, self._now)
        self._outbox += [deleted, replace(deleted, value=None)]

    def _customer(self) -> Row:
        return self.tables["customers"][self._random.randint(1, len(self.tables["customers"]))]

    def _sku(self) -> str:
        return self._random.choice(list(_PRICES))

    def _device(self, customer: Row) -> str:
        return f"device-{customer['id']}-{int(self._random.random() < 0.1)}"

    def _open(self) -> None:
        for sku in _PRICES:
            self._save("inventory", {"sku": sku, "on_hand": 200, "reorder_level": 40, "unit_price": _PRICES[sku]})
        for _ in range(20):
            self._join()

    def _join(self) -> None:
        number = len(self.tables["customers"]) + 1
        person = {"id": number, "name": self._random.choice(_NAMES), "email": f"customer{number}@example.com"}
        self._save(
            "customers", person | {"country": self._random.choice(_COUNTRIES), "tier": None, "joined_at": self._now}
        )

    def _move(self) -> None:
        moved = {"country": self._random.choice(_COUNTRIES), "tier": self._random.choice((None, "silver", "gold"))}
        self._save("customers", self._customer() | moved)

    def _click(self) -> None:
        customer = self._customer()
        click = {"event_id": f"click-{self._next()}", "customer_id": customer["id"], "device": self._device(customer)}
        click |= {"page": self._random.choice(("home", "search", "product", "cart")), "clicked_at": self._now}
        self.tables["clicks"][click["event_id"]] = click
        self._outbox.append(Message("shop.clicks", as_json(customer["id"]), as_json(click), self._now))

    def _order(self) -> None:
        stock, quantity = self.tables["inventory"][self._sku()], self._random.randint(1, 3)
        if stock["on_hand"] < quantity:
            return
        order = {"id": self._next(), "customer_id": self._customer()["id"], "sku": stock["sku"], "quantity": quantity}
        self._save(
            "orders", order | {"amount": stock["unit_price"] * quantity, "status": "placed", "placed_at": self._now}
        )
        self._save("inventory", stock | {"on_hand": stock["on_hand"] - quantity})
        self._open_orders.append(order["id"])

    def _advance(self) -> None:
        if not self._open_orders:
            return
        order = self.tables["orders"][self._open_orders.pop(self._random.randrange(len(self._open_orders)))]
        if order["status"] == "placed" and self._random.random() < 0.1:
            self._delete("orders", order["id"])
            return
        status = _NEXT_STATUS[order["status"]]
        self._save("orders", order | {"status": status})
        if status in _NEXT_STATUS:
            self._open_orders.append(order["id"])
        if status == "paid":
            customer = self.tables["customers"][order["customer_id"]]
            payment = {
                "id": self._next(),
                "order_id": order["id"],
                "customer_id": customer["id"],
                "card": f"card-{customer['id']}",
            }
            place = {"country": customer["country"], "device": self._device(customer), "paid_at": self._now}
            self._save("payments", payment | {"amount": order["amount"]} | place)

    def _restock(self) -> None:
        stock = self.tables["inventory"][self._sku()]
        self._save("inventory", stock | {"on_hand": stock["on_hand"] + 15})

    def _slip(self) -> None:
        """Something for the quarantine: an amount that is put right at once, or a record that was cut short."""
        if self._open_orders and self._random.random() < 0.15:
            order = self.tables["orders"][self._random.choice(self._open_orders)]
            self._save("orders", order | {"amount": -order["amount"]})
            self._save("orders", order)
        elif self._outbox and (last := self._outbox[-1]).value and last.topic.endswith("orders"):
            self._outbox.append(replace(last, value=last.value[:40]))

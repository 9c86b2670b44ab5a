"""The shop's background work."""

import os
from collections.abc import AsyncIterator
from decimal import Decimal

import httpx
from pydantic import BaseModel, Field
from tables import DATABASE_URL, Invoice, Session, engine

import duly

jobs = duly.App(DATABASE_URL)


class Line(BaseModel):
    item: str
    price: Decimal = Field(gt=0, decimal_places=2)


class Basket(BaseModel):
    reference: str
    lines: list[Line] = Field(min_length=1)


@jobs.lifespan
async def database() -> AsyncIterator[None]:
    yield
    await engine.dispose()


@jobs.lifespan
async def http() -> AsyncIterator[httpx.AsyncClient]:
    async with httpx.AsyncClient(timeout=10) as client:
        yield client


@jobs.task
async def invoice(order: int, basket: Basket) -> Decimal:
    """Bill an order exactly once: the invoice, the next job and this job's completion commit together."""
    total = sum((line.price for line in basket.lines), Decimal())
    async with Session.begin() as session:
        session.add(Invoice(order=order, cents=int(total * 100)))
        await tell_warehouse.within(session).aenqueue(basket)
        await duly.current().acomplete(session, total)
    return total


@jobs.task(retry=10)
async def tell_warehouse(basket: Basket) -> None:
    if url := os.environ.get("WAREHOUSE_URL"):
        response = await http.value.post(url, json=basket.model_dump(mode="json"))
        response.raise_for_status()

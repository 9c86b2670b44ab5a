"""The shop's background work. Handlers can use what a view can, except the request."""

import os

from flask import current_app
from pydantic import BaseModel, Field

import duly
from duly.contrib.flask import Duly
from shop.tables import Invoice, db

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite:///shop.db")

jobs = duly.App(DATABASE_URL)
background = Duly(jobs)


class Basket(BaseModel):
    reference: str
    cents: int = Field(gt=0)


@jobs.task
def invoice(order: int, basket: Basket) -> str:
    """Bill an order exactly once: the invoice and the job's completion commit together."""
    text = f"{basket.cents / 100:.2f} {current_app.config['CURRENCY']}"
    db().add(Invoice(order=order, text=text))
    duly.current().complete(db(), text)
    db().commit()
    return text

"""The application's own database."""

from decimal import Decimal

from sqlalchemy import ForeignKey, Numeric
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

engine = create_async_engine("sqlite+aiosqlite:///books.db")
sessions = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Invoice(Base):
    __tablename__ = "invoices"

    id: Mapped[int] = mapped_column(primary_key=True)
    submitted_by: Mapped[str]


class Payment(Base):
    """A row here stands for a payment that the bank has been given."""

    __tablename__ = "payments"

    id: Mapped[int] = mapped_column(primary_key=True)
    invoice: Mapped[int] = mapped_column(ForeignKey(Invoice.id))
    supplier: Mapped[str]
    amount: Mapped[Decimal] = mapped_column(Numeric(12, 2))
    cost_centre: Mapped[str]
    key: Mapped[str] = mapped_column(index=True)

"""What every list takes from the URL, and how it is cut into pages."""

from typing import Annotated, Any, TypeVar

from fastapi import Path
from pydantic import BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import (
    ColumnElement,
    GenerativeSelect,
    Select,
    SQLColumnExpression,
    func,
    or_,
    select,
)
from sqlalchemy.orm import Session

# Larger numbers overflow the database's integers.
RowId = Annotated[int, Path(ge=1, lt=2**63)]
_Rows = TypeVar("_Rows", bound=GenerativeSelect)


class View(BaseModel):
    model_config = ConfigDict(
        frozen=True, from_attributes=True, json_schema_serialization_defaults_required=True
    )


class PageQuery(BaseModel):
    page: int = Field(1, ge=1, le=1_000_000)
    per_page: int = Field(50, ge=1, le=200)

    @model_validator(mode="before")
    @classmethod
    def _drop_blanks(cls, query: dict[str, Any]) -> dict[str, Any]:
        """A form sends its empty fields too. PostgreSQL refuses NUL, which is stored as U+FFFD."""
        return {
            name: value.replace("\0", "\ufffd") if isinstance(value, str) else value
            for name, value in query.items()
            if value != ""
        }


class SearchQuery(PageQuery):
    q: str = Field("", max_length=2000, description="Words that must all occur, in any case.")
    repository: str = Field("", max_length=255, description="owner/name")

    @property
    def words(self) -> list[str]:
        # Each word deepens the statement, and SQLite limits that depth.
        return list(dict.fromkeys(self.q.split()))[:20]

    def matches(self, *columns: SQLColumnExpression[Any]) -> list[ColumnElement[bool]]:
        return [
            or_(*(column.icontains(word, autoescape=True) for column in columns))
            for word in self.words
        ]


class Page(View):
    total: int
    page: int
    pages: int


def locate(query: PageQuery, total: int) -> dict[str, int]:
    return {"total": total, "page": query.page, "pages": max(1, -(-total // query.per_page))}


def cut(rows: _Rows, query: PageQuery) -> _Rows:
    return rows.limit(query.per_page).offset((query.page - 1) * query.per_page)


def read_page(
    session: Session, rows: Select[Any], query: PageQuery
) -> tuple[list[Any], dict[str, int]]:
    """One page of rows, and the fields of its `Page`."""
    total = session.scalar(select(func.count()).select_from(rows.order_by(None).subquery()))
    return list(session.scalars(cut(rows, query))), locate(query, total or 0)

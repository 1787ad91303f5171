from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(ge=0, le=1)]
# It becomes part of a table's or a column's name.
Name = Annotated[str, Field(pattern=r"^[a-z][a-z0-9_]{0,49}$")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

"""Great Expectations on the day's logs, as pandas frames."""

import os

import pandas as pd

os.environ["GX_ANALYTICS_ENABLED"] = "false"
import great_expectations as gx
from great_expectations import expectations as expect
from great_expectations.data_context.types.base import ProgressBarsConfig

REQUIRED_COLUMNS = {
    "clicks": ["request_id", "item_id", "event_time"],
    "page_views": ["request_id", "item_id", "event_time"],
    "candidates": ["request_id"],
}


def check(logs: dict[str, pd.DataFrame]) -> None:
    context = gx.get_context(mode="ephemeral")
    context.variables.progress_bars = ProgressBarsConfig(globally=False)
    batches = context.data_sources.add_pandas("logs").add_dataframe_asset("log")
    definition = batches.add_batch_definition_whole_dataframe("day")
    for name, log in logs.items():
        suite = [expect.ExpectTableRowCountToBeBetween(min_value=1)]
        suite += [expect.ExpectColumnValuesToNotBeNull(column=column) for column in REQUIRED_COLUMNS[name]]
        if name == "page_views":
            suite.append(expect.ExpectColumnValuesToBeBetween(column="position", min_value=0))
        if name == "clicks":
            suite.append(expect.ExpectColumnValuesToNotBeNull(column="user_id", mostly=0.5))
        batch = definition.get_batch(batch_parameters={"dataframe": log})
        if not batch.validate(gx.ExpectationSuite(name, expectations=suite)).success:
            raise SystemExit(f"The {name} failed their checks.")

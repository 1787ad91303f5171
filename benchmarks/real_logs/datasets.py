"""RankLens is by Metarank, and KuaiRand-Pure by Gao et al. Both are CC BY-SA 4.0, and neither is in this repository."""

import os
from dataclasses import dataclass
from pathlib import Path

from coclick.pipeline.plan import Plan
from coclick.settings import SETTINGS_FILE, Settings

DATA = Path(os.environ.get("PUBLIC_DATA", Path(__file__).parents[3] / "shared/data")).resolve()


@dataclass(frozen=True)
class Dataset:
    settings: str
    test_days: int  # the last ones
    ranked_within: tuple[str, ...]  # the columns of a page or, where pages are of one item, of a user's day
    is_weighted: bool  # whether the mean of those groups' AUCs is weighted by their impressions
    crossed: tuple[tuple[str, ...], ...]  # the keys of the click statistics that the LightGBM reference gets
    linear: tuple[str, ...]  # the attributes and fields that the logistic regression on ids gets
    redundant: tuple[str, ...] = ()  # columns without which the LightGBM reference does better
    is_realtime: bool = False

    def home(self, folder: Path, more_settings: str = "") -> Settings:
        folder.mkdir(parents=True, exist_ok=True)
        (folder / SETTINGS_FILE).write_text(
            self.settings + 'features.freshness = "realtime"\n' * self.is_realtime + more_settings
        )
        return Settings.load(folder)

    def built_home(self, folder: Path) -> Settings:
        Plan(settings := self.home(folder), until="features").run()
        return settings


KUAIRAND = f"""
timezone = "Asia/Shanghai"
logs.path = '{DATA}/kuairand'
logs.start = 2022-04-25
logs.page_views.files = "log_standard*"
logs.page_views.columns = {{ item_id = "video_id", event_time = "time_ms", request_id = "", position = "" }}
logs.page_views.request.categorical = ["tab"]
logs.clicks.files = "log_standard*"
logs.clicks.columns = {{ item_id = "video_id", event_time = "time_ms", clicked = "is_click" }}
logs.items = {{ files = "video_features*", columns = {{ item_id = "video_id" }}, tags = ["tag"] }}
logs.users.files = "user_features*"
outcomes.long_view.column = "long_view"
outcomes.like.column = "is_like"
"""
DATASETS = {
    "KuaiRand": Dataset(
        KUAIRAND,
        test_days=3,
        ranked_within=("user_id", "day"),
        is_weighted=True,
        crossed=(("user_id", "request_tab"), ("item_id", "request_tab"), ("user_id", "item_tag"), ("item_author_id",)),
        linear=(
            *(
                f"item_{name}"
                for name in ("author_id", "video_duration", "video_type", "upload_type", "music_type", "tag")
            ),
            "user_user_active_degree",
            "request_tab",
        ),
        redundant=(
            *(f"{entity}_{name}" for entity in ("item", "user") for name in ("impressions", "clicks", "ctr")),
            *(
                f"user_{name}_range"
                for name in ("fans_user_num", "follow_user_num", "friend_user_num", "register_days")
            ),
            "item_upload_dt",
            "item_visible_status",
        ),
    ),
    "RankLens": Dataset(
        f"logs.path = '{DATA}/ranklens/logs'\n",
        test_days=1,
        ranked_within=("request_id",),
        is_weighted=False,
        crossed=(("user_id", "item_category"), ("user_id", "item_id")),
        linear=("item_category", "item_title", "item_runtime", "item_year"),
        is_realtime=True,
    ),
}

"""Feast's local provider, which changes the online store only for the home that owns it."""

from typing import Any

from feast.infra.passthrough_provider import PassthroughProvider

from coclick.feature_repo.definitions import lake_table


class OwnedProvider(PassthroughProvider):
    def update_infra(self, *args: Any, **kwargs: Any) -> None:
        self._check_owner()
        super().update_infra(*args, **kwargs)

    def teardown_infra(self, *args: Any, **kwargs: Any) -> None:
        self._check_owner()
        super().teardown_infra(*args, **kwargs)

    def materialize_single_feature_view(self, config: Any, feature_view: Any, *args: Any, **kwargs: Any) -> None:
        """Publishing writes Coclick's views, so `feast materialize` is left with the team's own."""
        if not lake_table(feature_view):
            super().materialize_single_feature_view(config, feature_view, *args, **kwargs)

    def _check_owner(self) -> None:
        """Checks only the ledger, since Feast uses the store address in its own file and ignores the environment."""
        from coclick.settings import Settings
        from coclick.storage.ledger import Ledger
        from coclick.storage.store_owner import require_original

        config = self.repo_config
        if config.online_store.type != "sqlite" or config.registry.registry_type == "sql":
            require_original(Ledger(Settings.load(config.repo_path / config.offline_store.home)))

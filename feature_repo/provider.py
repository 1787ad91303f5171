"""Feast's local provider, which changes the online store only for the home that owns it."""

from typing import Any

from feast.infra.passthrough_provider import PassthroughProvider


class OwnedProvider(PassthroughProvider):
    def update_infra(self, *arguments: Any, **named: Any) -> None:
        self._check_owner()
        super().update_infra(*arguments, **named)

    def teardown_infra(self, *arguments: Any, **named: Any) -> None:
        self._check_owner()
        super().teardown_infra(*arguments, **named)

    def _check_owner(self) -> None:
        """By the ledger alone, since Feast goes by the address in its own file whatever the environment says."""
        from coclick.settings import Settings
        from coclick.storage.ledger import Ledger
        from coclick.storage.store_owner import require_original

        config = self.repo_config
        if config.online_store.type != "sqlite" or config.registry.registry_type == "sql":
            require_original(Ledger(Settings.load(config.repo_path / config.offline_store.home)))

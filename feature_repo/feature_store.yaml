# For stock Feast commands in this folder, with COCLICK_HOME set to a home's full path.
project: coclick
provider: coclick.feature_repo.provider.OwnedProvider
registry: ${COCLICK_HOME}/feature_repo/registry.pb
online_store:
  type: sqlite
  path: ${COCLICK_HOME}/online.db
offline_store:
  type: coclick.pipeline.offline.LakeOfflineStore
  home: ${COCLICK_HOME}
entity_key_serialization_version: 3

# For stock Feast commands in this folder, with COCLICK_HOME set to a home's full path.
project: coclick
provider: local
registry:
  registry_type: sql
  path: sqlite:///${COCLICK_HOME}/registry.db
online_store:
  type: sqlite
  path: ${COCLICK_HOME}/online.db
offline_store:
  type: coclick.pipeline.offline.LakeOfflineStore
  home: ${COCLICK_HOME}
entity_key_serialization_version: 3

"""Coclick and the references that a team would build, on RankLens and KuaiRand."""

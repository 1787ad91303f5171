"""Thirty nights with a sale, a week of low CTR and a day whose clicks are corrupted and then corrected."""

"""Event patterns for tflo: "A then B within T", "A then no B", "three identical events"."""

from tflo_cep.conditions import prior
from tflo_cep.funnels import Funnel, funnel
from tflo_cep.match_join import matched_rows
from tflo_cep.matches import Match
from tflo_cep.pattern import Pattern
from tflo_cep.steps import PatternError

__all__ = ["Funnel", "Match", "Pattern", "PatternError", "funnel", "matched_rows", "prior"]

"""The subset of DuckDB's dialect that can be translated to Spark. The rest might differ silently, and is rejected."""

from typing import ClassVar

import sqlglot
from sqlglot import exp
from sqlglot.dialects.duckdb import DuckDB
from sqlglot.optimizer.scope import Scope, traverse_scope
from sqlglot.parsers.duckdb import DuckDBParser

from coclick.errors import CoclickError

_OPERATORS = (exp.Add, exp.Sub, exp.Mul, exp.Div, exp.IntDiv, exp.Mod, exp.And, exp.Or, exp.Is)
_COMPARISONS = (exp.EQ, exp.NEQ, exp.LT, exp.LTE, exp.GT, exp.GTE, exp.NullSafeEQ, exp.NullSafeNEQ)
_WRAPPERS = (exp.From, exp.Where, exp.Having, exp.Qualify, exp.Paren, exp.Not, exp.Neg, exp.Exists, exp.ToMap)

# Each kind of node, and the parts that it may have.
SUPPORTED_NODES: dict[type[exp.Expr], str] = {
    **dict.fromkeys((*_OPERATORS, *_COMPARISONS, exp.Dot, exp.PropertyEQ, exp.Filter, exp.Slice), "this expression"),
    **dict.fromkeys((*_WRAPPERS, exp.TableAlias, exp.Boolean, exp.Null, exp.Placeholder, exp.Var), "this"),
    **dict.fromkeys((exp.With, exp.GroupingSets, exp.Distinct, exp.Array, exp.Struct, exp.Tuple), "expressions"),
    **dict.fromkeys((exp.Anonymous, exp.Bracket, exp.Lambda, exp.Order), "this expressions"),
    **dict.fromkeys((exp.Alias, exp.Table, exp.Subquery), "this alias"),
    exp.DPipe: "this expression safe",
    exp.Map: "keys values",
    exp.Select: "with_ distinct expressions from_ joins where group having windows qualify order limit",
    exp.Union: "with_ this expression distinct order limit",
    exp.CTE: "this alias materialized",
    exp.Join: "this side kind on using",
    exp.Group: "expressions all",
    exp.Ordered: "this desc nulls_first",
    exp.Limit: "expression",
    exp.Window: "this over alias partition_by order spec",
    exp.WindowSpec: "kind start start_side end end_side",
    exp.Star: "except_ replace",
    exp.Column: "this table db",
    exp.Identifier: "this quoted",
    exp.Literal: "this is_string",
    exp.Interval: "this unit",
    exp.Cast: "this to",
    exp.DataType: "this expressions nested",
    exp.Case: "this ifs default",
    exp.If: "this true false",
    exp.Between: "this low high",
    exp.In: "this expressions query",
    exp.Comprehension: "this expression iterator condition",
}


class NotPortable(CoclickError):
    def __init__(self, what: str | exp.Expr) -> None:
        text = what if isinstance(what, str) else what.sql(Verbatim)
        super().__init__(f"`{text[:200]}` has no translation for Spark. Rewrite it, or add one to engines/spark.")


class Verbatim(DuckDB):
    """Leaves calls and subscripts as they were written. SQLGlot's own translations of them are only approximate."""

    INDEX_OFFSET = 0

    class Parser(DuckDBParser):
        FUNCTIONS: ClassVar = {}
        FUNCTION_PARSERS: ClassVar = {"CAST": DuckDBParser.FUNCTION_PARSERS["CAST"]}


def parse(query: str) -> exp.Expr:
    tree = sqlglot.parse_one(query, Verbatim)
    for node in tree.walk():
        parts = {name for name, part in node.args.items() if part}
        if type(node) not in SUPPORTED_NODES or not parts <= set(SUPPORTED_NODES[type(node)].split()):
            raise NotPortable(node)
    for comprehension in list(tree.find_all(exp.Comprehension)):
        _hoist_comprehension(comprehension)
    for scope in traverse_scope(tree):
        if (scope.is_root or isinstance(scope.expression.parent, exp.Union)) and _reorders_columns(scope):
            raise NotPortable(scope.expression)
    return tree


def is_ordered(query: str) -> bool:
    return any(select.args.get("order") for select in parse(query).find_all(exp.Select, exp.Union))


def _hoist_comprehension(comprehension: exp.Comprehension) -> None:
    """SQLGlot reads `[NOT x FOR ...]` as `[NOT (x FOR ...)]`."""
    if (array := comprehension.find_ancestor(exp.Array)) and comprehension.parent is not array:
        comprehension.replace(comprehension.this)
        comprehension.set("this", array.expressions[0])
        array.set("expressions", [comprehension])


def _reorders_columns(scope: Scope) -> bool:
    """Whether Spark would give a star's columns in another order, which matters where they are taken by position."""
    select = scope.expression
    if not isinstance(select, exp.Select) or not select.is_star:
        return False
    sources = [source for _, source in scope.selected_sources.values() if isinstance(source, Scope)]
    return (
        any(join.args.get("using") for join in select.args.get("joins") or ())
        or any(star.args.get("replace") for column in select.selects for star in column.find_all(exp.Star))
        or any(map(_reorders_columns, sources))
    )

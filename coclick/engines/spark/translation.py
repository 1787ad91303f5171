"""Translates a query from DuckDB's dialect to Spark's, preserving its meaning."""

from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime
from typing import Any

from sqlglot import ErrorLevel, exp
from sqlglot.generators.spark import SparkGenerator

from coclick.engines.spark import text
from coclick.engines.spark.dialect import NotPortable, parse
from coclick.engines.spark.functions import AGGREGATES, SCALARS, SYNONYMS

TYPES = {"TEXT": "STRING", "TIMESTAMPTZ": "TIMESTAMP"} | {
    name: name for name in ("BOOLEAN", "INT", "BIGINT", "DOUBLE", "DATE", "ARRAY", "MAP")
}
SECONDS = {"SECOND": 1, "MINUTE": 60, "HOUR": 3600}


def translate(query: str, values: Mapping[str, Any]) -> str:
    """`values` are those of its $parameters."""
    tree = exp.Subquery(this=parse(query))
    for parameter in list(tree.find_all(exp.Placeholder)):
        parameter.replace(_constant(values[parameter.name]))
    for select in reversed(list(tree.find_all(exp.Select))):
        _unnest(select)
        _qualify(select)
    for table in tree.find_all(exp.CTE):
        table.set("materialized", None)
    return _Writer(dialect="spark", identify=True, comments=False, unsupported_level=ErrorLevel.RAISE).generate(
        tree.this
    )


def spark_type(kind: exp.DataType) -> str:
    if kind.this.name not in TYPES:
        raise NotPortable(kind)
    members = ", ".join(map(spark_type, kind.expressions))
    return TYPES[kind.this.name] + (members and f"<{members}>")


def _constant(value: Any) -> exp.Expr:
    match value:
        case datetime() if value.tzinfo:
            return exp.var(f"TIMESTAMP '{value.astimezone(UTC).isoformat()}'")
        case date() if not isinstance(value, datetime):
            return exp.var(f"DATE '{value}'")
        case float():
            return exp.var(f"double('{value!r}')")
        case None | int() | str():
            return exp.convert(value)
    raise NotPortable(repr(value))


def _unnest(select: exp.Select) -> None:
    """DuckDB unrolls a select's lists side by side, where Spark would give their product."""
    columns = [column for column in select.selects if _name(column.unalias()) == "unnest"]
    if not columns:
        return
    start, end = select.selects.index(columns[0]), select.selects.index(columns[-1]) + 1
    if end - start > len(columns) or not all(item.alias and len(item.this.expressions) == 1 for item in columns):
        raise NotPortable(select)
    lists = [column.this.expressions[0] for column in columns]
    unrolled = exp.Aliases(this=exp.Explode(expressions=lists), expressions=[item.args["alias"] for item in columns])
    select.set("expressions", [*select.selects[:start], unrolled, *select.selects[end:]])


def _qualify(select: exp.Select) -> None:
    """SQLGlot's own rewrite leaks its helper column into a `*`."""
    if qualify := select.args.get("qualify"):
        outer = exp.select(exp.Star(except_=[exp.column("_kept")])).where(exp.column("_kept"))
        for clause in ("distinct", "order", "limit"):
            outer.set(clause, select.args.pop(clause, None))
        select.replace(outer)
        select.append("expressions", qualify.pop().this.as_("_kept"))
        outer.from_(select.subquery(copy=False), copy=False)


def _name(node: exp.Expr) -> str | None:
    return SYNONYMS.get(node.name.lower(), node.name.lower()) if isinstance(node, exp.Anonymous) else None


class _Writer(SparkGenerator):
    """SQLGlot writes the clauses and the operators that the engines share, and the methods here write the rest."""

    def sql(self, expression: Any, key: str | None = None, comment: bool = True) -> str:
        rewrite: Callable[[Any], str] | None = getattr(self, f"_write_{getattr(expression, 'key', None)}", None)
        return rewrite(expression) if rewrite and not key else super().sql(expression, key, comment)

    def _call(self, name: str, *arguments: exp.Expr | str) -> str:
        return SCALARS[name, len(arguments)].format(*map(self._operand, arguments))

    def _operand(self, node: exp.Expr | str) -> str:
        is_compound = isinstance(node, exp.Binary | exp.Predicate | exp.Unary) and not isinstance(node, exp.Dot)
        return f"({self.sql(node)})" if is_compound else self.sql(node)

    def _string(self, value: str) -> str:
        return self.sql(exp.Literal.string(value))

    def _write_anonymous(self, call: exp.Anonymous, over: str = "") -> str:
        name, arguments = _name(call), call.expressions
        match name, arguments:
            case "list", [exp.Order() as order]:
                return self._ordered_list(order, over)
            case "count" | "sum", [exp.Distinct(expressions=[value])]:
                return f"{name}(DISTINCT {self.sql(value)}){over}"
            case "epoch_us", [exp.Interval() as interval]:
                return f"{_seconds(interval) * 10**6}L"
            case "lower", [value]:
                return f"translate({self.sql(value)}, {', '.join(map(self._string, text.letter_cases()))})"
            case "regexp_split_to_array", [value, exp.Literal(name=pattern)]:
                return f"split({self.sql(value)}, {self._string(text.java_pattern(pattern))})"
            case "regexp_replace", [value, exp.Literal(name=pattern), exp.Literal(name=new), exp.Literal(name="g")]:
                strings = map(self._string, (text.java_pattern(pattern), text.java_replacement(new)))
                return f"regexp_replace({self.sql(value)}, {', '.join(strings)})"
        template = (AGGREGATES if over else AGGREGATES | SCALARS).get((str(name), len(arguments)))
        if not template or any(isinstance(argument, exp.Order | exp.Distinct) for argument in arguments):
            raise NotPortable(call)
        return template.format(*map(self._operand, arguments), over=over)

    def _ordered_list(self, order: exp.Order, over: str) -> str:
        if isinstance(order.this, exp.Distinct):
            raise NotPortable(order)
        fields, comparisons = [f"'v', {self.sql(order.this)}"], []
        for number, key in enumerate(order.expressions):
            fields.append(f"'k{number}', {self.sql(key.this)}")
            one, other = f"_a.k{number}", f"_b.k{number}"
            null, less = -1 if key.args.get("nulls_first") else 1, 1 if key.args.get("desc") else -1
            comparisons.append(
                f"nullif(CASE WHEN {one} <=> {other} THEN 0 WHEN {one} IS NULL THEN {null} "
                f"WHEN {other} IS NULL THEN {-null} WHEN {one} < {other} THEN {less} ELSE {-less} END, 0)"
            )
        rows = f"nullif(collect_list(named_struct({', '.join(fields)})){over}, array())"
        return f"transform(array_sort({rows}, (_a, _b) -> coalesce({', '.join(comparisons)}, 0)), _e -> _e.v)"

    def _write_filter(self, node: exp.Filter, over: str = "") -> str:
        return self._write_anonymous(node.this, f" FILTER (WHERE {self.sql(node.expression.this)}){over}")

    def _write_window(self, node: exp.Window) -> str:
        if not node.args.get("over"):
            return self.window_sql(node)
        clause = node.copy()
        clause.set("this", None)
        write = self._write_filter if isinstance(node.this, exp.Filter) else self._write_anonymous
        return write(node.this, self.window_sql(clause))

    def _write_explode(self, node: exp.Explode) -> str:
        return f"inline(arrays_zip({', '.join(f'coalesce({self.sql(array)}, array())' for array in node.expressions)}))"

    def _write_star(self, star: exp.Star) -> str:
        replacing = star.args.get("replace") or []
        dropped = [*(star.args.get("except_") or []), *(column.args["alias"] for column in replacing)]
        rest = f"* EXCEPT ({', '.join(map(self.sql, dropped))})" if dropped else "*"
        return ", ".join([rest, *map(self.sql, replacing)])

    def _write_ordered(self, key: exp.Ordered) -> str:
        if key.this.name.upper() == "ALL":
            raise NotPortable(key.parent or key)
        direction, nulls = "DESC" if key.args.get("desc") else "ASC", key.args.get("nulls_first")
        return f"{self.sql(key.this)} {direction} NULLS {'FIRST' if nulls else 'LAST'}"

    def _write_cast(self, cast: exp.Cast) -> str:
        """Spark truncates fractions where DuckDB rounds, and formats fractions and times differently as text.

        Only Spark knows the value's type, so it makes the choice, once for each query.
        """
        value, kind = self.sql(cast.this), spark_type(cast.to)
        fractions, deeper = "double|float|decimal", "array<" * (kind.count("ARRAY") + 1)
        unsafe = {"INT": fractions, "BIGINT": fractions, "STRING": f"{fractions}|timestamp|map|struct|{deeper}"}
        if not (sources := unsafe.get(kind.replace("ARRAY<", "").rstrip(">"))):
            return f"CAST({value} AS {kind})"
        error = f"raise_error('A cast from ' || typeof({value}) || ' to {kind} has no translation for Spark')"
        cases = f"WHEN typeof({value}) RLIKE '{sources}' THEN {error} ELSE CAST({value} AS {kind})"
        if kind in ("INT", "BIGINT"):
            cases = f"WHEN typeof({value}) = 'double' THEN CAST(rint(double({value})) AS {kind}) {cases}"
        return f"CASE {cases} END"

    def _write_struct(self, struct: exp.Struct | exp.Tuple) -> str:
        """An is-null flag precedes each field, so that NULL sorts last as in DuckDB. Spark sorts it first."""
        fields = []
        for number, field in enumerate(struct.expressions):
            name, value = (field.name, field.expression) if isinstance(field, exp.PropertyEQ) else (f"f{number}", field)
            fields.append(f"'_{number}', {self._operand(value)} IS NULL, {self._string(name)}, {self.sql(value)}")
        return f"named_struct({', '.join(fields)})"

    def _write_tuple(self, node: exp.Tuple) -> str:
        is_row = not isinstance(node.parent, exp.GroupingSets)
        if is_row and isinstance(node.parent, exp.Predicate | exp.Group):
            raise NotPortable(node.parent)
        return self._write_struct(node) if is_row else self.tuple_sql(node)

    def _write_array(self, array: exp.Array) -> str:
        match array.expressions:
            case [exp.Comprehension() as loop]:
                name, members = self.sql(loop.expression), self.sql(loop, "iterator")
                if condition := self.sql(loop, "condition"):
                    members = f"filter({members}, {name} -> {condition})"
                return f"transform({members}, {name} -> {self.sql(loop.this)})"
        return f"array({', '.join(map(self.sql, array.expressions))})"

    def _write_lambda(self, function: exp.Lambda) -> str:
        if len(function.expressions) > 1:  # the second is an index, which Spark counts from 0
            raise NotPortable(function)
        return f"{self.sql(function.expressions[0])} -> {self.sql(function.this)}"

    def _write_bracket(self, node: exp.Bracket) -> str:
        (index,) = node.expressions
        if isinstance(index, exp.Slice):
            return self._call("list_slice", node.this, index.this or "1", index.expression or "(-1)")
        return self._call("list_extract", node.this, index)

    def _write_map(self, node: exp.Map) -> str:
        return self._call("map", node.args["keys"], node.args["values"])

    def _write_tomap(self, node: exp.ToMap) -> str:
        pairs = [(pair.this, pair.expression) for pair in node.this.expressions]
        return f"map({', '.join(self.sql(part) for pair in pairs for part in pair)})"

    def _write_interval(self, interval: exp.Interval) -> str:
        return self._call("to_seconds", str(_seconds(interval)))

    def _write_dpipe(self, node: exp.DPipe) -> str:
        return self._call("||", node.left, node.right)

    def _write_div(self, node: exp.Div) -> str:
        return self._call("/", node.left, node.right)

    def _write_intdiv(self, node: exp.IntDiv) -> str:
        return self._call("//", node.left, node.right)

    def _write_mod(self, node: exp.Mod) -> str:
        return self._call("%", node.left, node.right)


def _seconds(interval: exp.Interval) -> int:
    unit = SECONDS.get(interval.text("unit").upper().removesuffix("S"))
    if not unit or not interval.name.isdigit():
        raise NotPortable(interval)
    return int(interval.name) * unit

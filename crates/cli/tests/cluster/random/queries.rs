//! Makes queries that have exactly one right answer, the same in PostgreSQL and in stock DataFusion.
//!
//! So a LIMIT or a row number orders by every column; floats are multiples of a quarter, which add up
//! exactly in any order; and nothing divides, or comes near overflow. Left out, because DataFusion's
//! answers are not the standard's: INTERSECT ALL and EXCEPT ALL, IN with a subquery anywhere but as a
//! whole condition, and the grand total of no rows.

use rand::RngExt;
use rand::rngs::StdRng;

const MAX_DEPTH: usize = 3;
/// About how many values a column has.
const DOMAIN: usize = 16;
/// A subquery that may have more rows gets a LIMIT, so that joins stay quick.
const MAX_SOURCE_ROWS: usize = 300;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Integer,
    Decimal,
    Float,
    Text,
    Date,
}

impl Kind {
    pub fn literal(self, rng: &mut StdRng) -> String {
        // Texts that differ only in case or trailing blanks hash alike, and are not equal.
        const TEXTS: [&str; 10] = ["", " ", "a", "A", "a ", "ab", "b", "oak", "Oak", "é"];
        let whole = rng.random_range(-2..DOMAIN as i32 - 2);
        let fraction = ["00", "00", "00", "25"][rng.random_range(0..4_usize)];
        match self {
            Self::Integer => whole.to_string(),
            Self::Decimal => format!("{whole}.{fraction}"),
            Self::Float => format!("CAST({whole}.{fraction} AS DOUBLE PRECISION)"),
            Self::Text => format!("'{}'", TEXTS[rng.random_range(0..TEXTS.len())]),
            Self::Date => format!("DATE '2024-02-{:02}'", whole + 3),
        }
    }

    fn is_number(self) -> bool {
        matches!(self, Self::Integer | Self::Decimal | Self::Float)
    }

    fn compares_with(self, other: Self) -> bool {
        self == other || self.is_number() && other.is_number()
    }
}

/// An expression and its kind.
type Value = (String, Kind);

/// A table, a query or a FROM clause.
#[derive(Clone)]
pub struct Source {
    pub sql: String,
    pub columns: Vec<Value>,
    /// The columns that decide where its rows are. Conditions favour them.
    pub index: Vec<String>,
    /// A rough count.
    pub rows: usize,
}

impl Source {
    fn keys(&self) -> Vec<Value> {
        self.index.iter().filter_map(|key| self.columns.iter().find(|(name, _)| name == key).cloned()).collect()
    }
}

pub struct Generator {
    rng: StdRng,
    /// The stored tables, and then the common table expressions in scope.
    tables: Vec<Source>,
    aliases: usize,
}

fn list(values: &[Value]) -> String {
    values.iter().map(|(sql, _)| sql.as_str()).collect::<Vec<_>>().join(", ")
}

/// `SELECT values AS c0, c1, ... rest`.
fn select(quantifier: &str, values: &[Value], rest: &str, rows: usize) -> Source {
    let items: Vec<_> = values.iter().enumerate().map(|(at, (sql, _))| format!("{sql} AS c{at}")).collect();
    let columns = values.iter().enumerate().map(|(at, (_, kind))| (format!("c{at}"), *kind)).collect();
    let sql = format!("SELECT {quantifier}{} FROM {rest}", items.join(", "));
    Source { sql, columns, index: vec!["c0".to_owned()], rows }
}

impl Generator {
    pub fn new(rng: StdRng, tables: Vec<Source>) -> Self {
        Self { rng, tables, aliases: 0 }
    }

    /// A query, and whether its rows come in a fixed order.
    pub fn statement(&mut self) -> (String, bool) {
        self.aliases = 0;
        let depth = self.rng.random_range(0..=MAX_DEPTH);
        let query = self.query(depth);
        if self.chance(25) { (self.first_rows(query).sql, true) } else { (query.sql, false) }
    }

    fn chance(&mut self, percent: u32) -> bool {
        self.rng.random_range(0..100_u32) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices[self.rng.random_range(0..choices.len())].clone()
    }

    fn alias(&mut self) -> String {
        self.aliases += 1;
        format!("t{}", self.aliases)
    }

    fn column(&mut self, source: &Source) -> Value {
        let keys = source.keys();
        if !keys.is_empty() && self.chance(50) { self.pick(&keys) } else { self.pick(&source.columns) }
    }

    /// At least one column and at most `most`, all different.
    fn columns(&mut self, source: &Source, most: usize) -> Vec<Value> {
        let mut columns = Vec::new();
        for _ in 0..self.rng.random_range(1..=most) {
            let column = self.column(source);
            if !columns.contains(&column) {
                columns.push(column);
            }
        }
        columns
    }

    /// A column of a fitting kind if there is one, and otherwise a literal.
    fn operand(&mut self, source: &Source, kind: Kind, fits: impl Fn(Kind) -> bool) -> String {
        let fitting = |values: Vec<Value>| values.into_iter().filter(|(_, kind)| fits(*kind)).collect::<Vec<_>>();
        let (keys, columns) = (fitting(source.keys()), fitting(source.columns.clone()));
        if !keys.is_empty() && self.chance(60) {
            self.pick(&keys).0
        } else if columns.is_empty() {
            kind.literal(&mut self.rng)
        } else {
            self.pick(&columns).0
        }
    }

    fn comparable(&mut self, source: &Source, kind: Kind) -> String {
        self.operand(source, kind, |other| kind.compares_with(other))
    }

    fn value(&mut self, source: &Source) -> Value {
        let (column, kind) = self.column(source);
        let literal = kind.literal(&mut self.rng);
        let sql = match (self.rng.random_range(0..12), kind) {
            (0, _) => format!("COALESCE({column}, {literal})"),
            (1, _) => format!("CASE WHEN {} THEN {column} END", self.comparison(source)),
            (2, Kind::Integer) => format!("({column} % 5)"),
            (3, Kind::Integer) => format!("CAST({column} AS BIGINT)"),
            (4, _) if kind.is_number() => format!("({column} + {literal})"),
            (4, Kind::Text) => format!("({column} || {literal})"),
            _ => column,
        };
        (sql, kind)
    }

    fn comparison(&mut self, source: &Source) -> String {
        let (column, kind) = self.column(source);
        let [a, b, c] = [(); 3].map(|()| kind.literal(&mut self.rng));
        let operator = self.pick(&["<", "<=", ">", ">=", "<>"]);
        match self.rng.random_range(0..10) {
            0 => format!("{column} = {a}"),
            1 => format!("{column} IN ({a}, {b}, {c})"),
            2 => format!("{column} NOT IN ({a}, {b})"),
            3 => format!("{column} IS NULL"),
            4 => format!("{column} IS NOT NULL"),
            5 => format!("({column} IS DISTINCT FROM {a})"),
            6 => format!("{column} {operator} {}", self.comparable(source, kind)),
            _ => format!("{column} {operator} {a}"),
        }
    }

    /// Names values for the whole index, not always in the types of its columns.
    fn lookup(&mut self, source: &Source) -> String {
        let mut conditions = Vec::new();
        for (column, kind) in source.keys() {
            let kind = if kind.is_number() {
                self.pick(&[kind, kind, Kind::Integer, Kind::Decimal, Kind::Float])
            } else {
                kind
            };
            let [a, b, c] = [(); 3].map(|()| kind.literal(&mut self.rng));
            conditions.push(match self.rng.random_range(0..6) {
                0 => format!("{column} IN ({a}, {b}, {c}, {a})"),
                1 => format!("({column} = {a} OR {column} = {b} OR {column} IS NULL)"),
                2 => format!("{column} IS NULL"),
                _ => format!("{column} = {a}"),
            });
        }
        conditions.join(" AND ")
    }

    fn subquery_condition(&mut self, outer: &Source, depth: usize) -> String {
        let inner = self.table(depth.saturating_sub(1));
        let (column, kind) = self.column(outer);
        let (key, key_kind) = self.column(outer);
        let (partner, filter) = (self.comparable(&inner, kind), self.comparison(&inner));
        let correlation = format!("{} = {key}", self.comparable(&inner, key_kind));
        let (from, not) = (&inner.sql, self.pick(&["", "NOT "]));
        match self.rng.random_range(0..8) {
            0 | 1 => format!("{column} {not}IN (SELECT {partner} FROM {from} WHERE {filter})"),
            2 => format!("{not}EXISTS (SELECT 1 FROM {from} WHERE {correlation} AND {filter})"),
            3 => format!("{not}EXISTS (SELECT 1 FROM {from} WHERE {correlation} AND {partner} > {column})"),
            4 => format!("({} OR EXISTS (SELECT 1 FROM {from} WHERE {correlation}))", self.comparison(outer)),
            5 => format!("{column} < (SELECT max({partner}) FROM {from} WHERE {filter})"),
            6 => format!("{column} >= (SELECT min({partner}) FROM {from} WHERE {correlation})"),
            _ => format!("(SELECT count(*) FROM {from} WHERE {correlation}) < 5"),
        }
    }

    /// A table or a subquery, under an alias of its own.
    fn table(&mut self, depth: usize) -> Source {
        let source = if depth > 0 && self.chance(55) {
            let query = self.query(depth - 1);
            let query = if query.rows > MAX_SOURCE_ROWS || self.chance(10) { self.first_rows(query) } else { query };
            Source { sql: format!("({})", query.sql), ..query }
        } else {
            let at = self.rng.random_range(0..self.tables.len());
            self.tables[at].clone()
        };
        self.aliased(source)
    }

    fn aliased(&mut self, source: Source) -> Source {
        let alias = self.alias();
        Source {
            sql: format!("{} AS {alias}", source.sql),
            columns: source.columns.iter().map(|(name, kind)| (format!("{alias}.{name}"), *kind)).collect(),
            index: source.index.iter().map(|name| format!("{alias}.{name}")).collect(),
            rows: source.rows,
        }
    }

    fn join(&mut self, left: Source, right: Source) -> Source {
        let pairs = left.rows * right.rows;
        let equalities = if pairs < 10_000 && self.chance(25) { 0 } else { self.pick(&[1, 1, 1, 2]) };
        let mut conditions = Vec::new();
        for _ in 0..equalities {
            let (column, kind) = if self.chance(80) { self.column(&left) } else { self.value(&left) };
            let operator = self.pick(&["=", "=", "=", "=", "IS NOT DISTINCT FROM"]);
            conditions.push(format!("({column} {operator} {})", self.comparable(&right, kind)));
        }
        if equalities == 0 || self.chance(15) {
            let (column, kind) = self.column(&left);
            conditions.push(format!("{column} {} {}", self.pick(&["<", ">=", "<>"]), self.comparable(&right, kind)));
        }
        if self.chance(15) {
            let side = self.pick(&[&left, &right]);
            conditions.push(self.comparison(side));
        }
        let sql = if equalities == 0 && self.chance(25) {
            format!("{} CROSS JOIN {}", left.sql, right.sql)
        } else {
            let kind = self.pick(&["INNER", "INNER", "LEFT", "RIGHT", "FULL"]);
            format!("{} {kind} JOIN {} ON {}", left.sql, right.sql, conditions.join(" AND "))
        };
        Source {
            sql,
            rows: (if equalities == 0 { pairs } else { pairs / DOMAIN }).max(left.rows).max(right.rows),
            columns: [left.columns, right.columns].concat(),
            index: if self.chance(50) { left.index } else { right.index },
        }
    }

    /// A FROM clause and perhaps a WHERE clause.
    fn input(&mut self, depth: usize) -> Source {
        let mut source = self.table(depth);
        for _ in 0..self.pick(&[0, 0, 1, 1, 2]) {
            if source.rows <= 2 * MAX_SOURCE_ROWS {
                let right = self.table(depth);
                source = self.join(source, right);
            }
        }
        let mut conditions = Vec::new();
        if !source.index.is_empty() && self.chance(15) {
            conditions.push(self.lookup(&source));
        }
        if self.chance(30) {
            let (a, b) = (self.comparison(&source), self.comparison(&source));
            conditions.push(self.pick(&[format!("({a} OR {b})"), format!("NOT ({a} AND {b})"), a]));
        }
        if self.chance(25) {
            conditions.push(self.subquery_condition(&source, depth));
        }
        if !conditions.is_empty() {
            source.sql = format!("{} WHERE {}", source.sql, conditions.join(" AND "));
        }
        source
    }

    fn query(&mut self, depth: usize) -> Source {
        match self.rng.random_range(0..if depth == 0 { 8 } else { 11 }) {
            0..4 => self.projection(depth),
            4..7 => self.grouping(depth),
            7 => self.windows(depth),
            8 | 9 => self.set_operation(depth - 1),
            _ => self.common_table(depth - 1),
        }
    }

    fn projection(&mut self, depth: usize) -> Source {
        let input = self.input(depth);
        let mut values: Vec<_> = (0..self.rng.random_range(1..=4)).map(|_| self.value(&input)).collect();
        if self.chance(10) {
            let (inner, (key, kind)) = (self.table(0), self.column(&input));
            let ((column, result), partner) = (self.column(&inner), self.comparable(&inner, kind));
            values.push((format!("(SELECT max({column}) FROM {} WHERE {partner} = {key})", inner.sql), result));
        }
        select(self.pick(&["", "", "", "DISTINCT "]), &values, &input.sql, input.rows)
    }

    fn aggregate(&mut self, input: &Source) -> Value {
        let (value, kind) = self.value(input);
        match self.rng.random_range(0..8) {
            0 => ("count(*)".to_owned(), Kind::Integer),
            1 => (format!("count({value})"), Kind::Integer),
            2 => (format!("count(DISTINCT {value})"), Kind::Integer),
            3 => (format!("count(*) FILTER (WHERE {})", self.comparison(input)), Kind::Integer),
            4 if kind.is_number() => (format!("sum(DISTINCT {value})"), kind),
            5 | 6 if kind.is_number() => (format!("sum({value})"), kind),
            _ => (format!("{}({value})", self.pick(&["min", "max"])), kind),
        }
    }

    fn grouping(&mut self, depth: usize) -> Source {
        let input = self.input(depth);
        let keys = if self.chance(20) { Vec::new() } else { self.columns(&input, 3) };
        let clause = match self.rng.random_range(0..8) {
            _ if keys.is_empty() => String::new(),
            0 | 1 => format!(" GROUP BY {} ({}) HAVING count(*) > 0", self.pick(&["ROLLUP", "CUBE"]), list(&keys)),
            2 => format!(" GROUP BY {} HAVING count(*) > 1", list(&keys)),
            _ => format!(" GROUP BY {}", list(&keys)),
        };
        let rows = DOMAIN.pow(keys.len() as u32).min(2 * input.rows);
        let mut values = keys;
        for _ in 0..self.rng.random_range(1..=3) {
            values.push(self.aggregate(&input));
        }
        select("", &values, &format!("{}{clause}", input.sql), rows)
    }

    fn ordering(&mut self, values: &[Value]) -> String {
        let directions = ["", " DESC", " NULLS FIRST", " DESC NULLS LAST"];
        values.iter().map(|(sql, _)| format!("{sql}{}", self.pick(&directions))).collect::<Vec<_>>().join(", ")
    }

    fn windows(&mut self, depth: usize) -> Source {
        let input = self.input(depth);
        let shown = self.columns(&input, 4);
        let partition = if self.chance(80) { format!("PARTITION BY {} ", shown[0].0) } else { String::new() };
        let ((argument, kind), key) = (self.pick(&shown), self.pick(&shown));
        let by_key = format!("{partition}ORDER BY {}", self.ordering(&[key]));
        // Rows that tie in this order are identical, so it does not matter which comes first.
        let by_all = format!("{partition}ORDER BY {}", self.ordering(&shown));
        let total = if kind.is_number() { "sum" } else { "max" };
        let by_position = [
            (format!("CAST(row_number() OVER ({by_all}) AS BIGINT)"), Kind::Integer),
            (format!("lag({argument}) OVER ({by_all})"), kind),
            (format!("{total}({argument}) OVER ({by_all} ROWS BETWEEN 2 PRECEDING AND CURRENT ROW)"), kind),
        ];
        let by_value = [
            (format!("CAST(rank() OVER ({by_key}) AS BIGINT)"), Kind::Integer),
            (format!("CAST(dense_rank() OVER ({by_key}) AS BIGINT)"), Kind::Integer),
            (format!("{total}({argument}) OVER ({by_key})"), kind),
            (format!("count(*) OVER (PARTITION BY {argument})"), Kind::Integer),
        ];
        let mut values = shown;
        values.push(self.pick(&by_value));
        if self.chance(50) {
            values.push(self.pick(&by_position));
        }
        select("", &values, &input.sql, input.rows)
    }

    fn set_operation(&mut self, depth: usize) -> Source {
        let (left, input) = (self.query(depth), self.input(depth));
        let mut counterpart = |kind: Kind| (self.operand(&input, kind, |other| other == kind), kind);
        let values: Vec<_> = left.columns.iter().map(|(_, kind)| counterpart(*kind)).collect();
        let right = select("", &values, &input.sql, input.rows);
        let operator = self.pick(&["UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT"]);
        Source { sql: format!("({}) {operator} ({})", left.sql, right.sql), rows: left.rows + right.rows, ..left }
    }

    /// A common table expression that is read at least twice.
    fn common_table(&mut self, depth: usize) -> Source {
        let (definition, name) = (self.query(depth), self.alias());
        let definition = if definition.rows > MAX_SOURCE_ROWS { self.first_rows(definition) } else { definition };
        let table = Source { sql: name.clone(), ..definition.clone() };
        let (left, right) = (self.aliased(table.clone()), self.aliased(table.clone()));
        let mut input = self.join(left, right);
        self.tables.push(table);
        if self.chance(30) {
            input.sql = format!("{} WHERE {}", input.sql, self.subquery_condition(&input, depth));
        }
        self.tables.pop();
        let body = select("", &self.columns(&input, 4), &input.sql, input.rows);
        Source { sql: format!("WITH {name} AS ({}) {}", definition.sql, body.sql), ..body }
    }

    fn first_rows(&mut self, query: Source) -> Source {
        let (rows, offset) = (self.pick(&[1, 7, 40, MAX_SOURCE_ROWS]), self.pick(&["", "", " OFFSET 3"]));
        let sql = format!("{} ORDER BY {} LIMIT {rows}{offset}", query.sql, self.ordering(&query.columns));
        Source { sql, rows: rows.min(query.rows), ..query }
    }
}

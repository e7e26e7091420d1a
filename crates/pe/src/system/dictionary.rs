//! The views of what is defined and stored, with Teradata's names and codes.

use amphora_catalog::{Database, Relation};
use amphora_core::{IndexKind, TableDef, UniqueOrigin};

use super::Kind::Name;
use super::{BIGINT, Facts, INTEGER, Kind, Row, TEXT, View, row};

/// Above the number of any other index.
const FIRST_JOIN_INDEX: u16 = 1001;

const TABLES: &[(&str, Kind)] = &[("databasename", Name), ("tablename", Name), ("tablekind", TEXT)];
const INDEX_COLUMNS: &[(&str, Kind)] = &[
    ("databasename", Name),
    ("tablename", Name),
    ("indexnumber", INTEGER),
    ("indextype", TEXT),
    ("uniqueflag", TEXT),
    ("indexname", Name),
    ("columnname", Name),
    ("columnposition", INTEGER),
];
const SIZES: &[(&str, Kind)] =
    &[("vproc", INTEGER), ("databasename", Name), ("tablename", Name), ("rowcount", BIGINT), ("currentperm", BIGINT)];

pub(super) static VIEWS: &[View] = &[
    View::new("databasesv", &[("databasename", Name)], databases),
    View::new("tablesv", TABLES, tables),
    View::new("indicesv", INDEX_COLUMNS, index_columns),
    View { needs_sizes: true, ..View::new("tablesizev", SIZES, sizes) },
];

fn databases(facts: &Facts) -> Vec<Row> {
    facts.catalog.databases().map(|database| row![&*database.name.declared]).collect()
}

fn tables(facts: &Facts) -> Vec<Row> {
    let describe = |relation: &Relation| {
        let kind = match relation {
            Relation::Table(table) if table.join_index.is_some() => "I",
            Relation::Table(table) if table.primary_index.is_some() => "T",
            Relation::Table(_) => "O",
            Relation::View(_) => "V",
        };
        row![&*relation.database().declared, &*relation.name().declared, kind]
    };
    facts.catalog.databases().flat_map(Database::relations).map(describe).collect()
}

fn index_columns(facts: &Facts) -> Vec<Row> {
    let mut rows = Vec::new();
    for table in facts.catalog.tables() {
        let kind = if table.partitioning.is_some() { "Q" } else { "P" };
        let primary = table.primary_index.iter().map(|index| (1, kind, index.unique, &index.name, &index.columns));
        let secondary = table.indexes.iter().map(|index| {
            (index.number, index_type(&index.kind), index.storage().is_some(), &index.name, &index.columns)
        });
        for (number, kind, is_unique, name, columns) in primary.chain(secondary) {
            let (unique, name) = (if is_unique { "Y" } else { "N" }, name.as_ref().map(|name| &*name.declared));
            for (position, column) in (1..).zip(table.positions_of(columns)) {
                let column = &*table.columns[column].name.declared;
                rows.push(row![
                    &*table.database.declared,
                    &*table.name.declared,
                    number,
                    kind,
                    unique,
                    name,
                    column,
                    position
                ]);
            }
        }
    }
    rows.extend(facts.catalog.tables().flat_map(|table| join_index_columns(facts, table)));
    rows
}

/// A join index is listed under each of its tables, with the columns that its query selects.
fn join_index_columns(facts: &Facts, table: &TableDef) -> Vec<Row> {
    let (database, mut rows) = (&*table.database.declared, Vec::new());
    for (number, index) in (FIRST_JOIN_INDEX..).zip(facts.catalog.join_indexes_on(table.id)) {
        let columns = index.columns.iter().map(|column| &*column.name.declared).filter(|name| !name.starts_with('$'));
        for (position, column) in (1..).zip(columns) {
            rows.push(row![database, &*table.name.declared, number, "J", "N", &*index.name.declared, column, position]);
        }
    }
    rows
}

fn index_type(kind: &IndexKind) -> &'static str {
    match kind {
        IndexKind::Unique { origin: UniqueOrigin::PrimaryKey, .. } => "K",
        IndexKind::Unique { origin: UniqueOrigin::Constraint, .. } => "U",
        IndexKind::NonUnique { ordered_by: Some(_) } => "V",
        _ => "S",
    }
}

fn sizes(facts: &Facts) -> Vec<Row> {
    let mut rows = Vec::new();
    for (position, table) in facts.catalog.tables().enumerate() {
        for (amp, size) in (0..).zip(facts.sizes.iter().filter_map(|sizes| sizes.get(position))) {
            rows.push(row![amp, &*table.database.declared, &*table.name.declared, size.rows, size.bytes]);
        }
    }
    rows
}

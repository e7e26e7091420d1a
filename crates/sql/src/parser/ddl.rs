//! Databases and views, and the statements that drop, rename, alter or empty a table.

use amphora_core::Result;
use sqlparser::tokenizer::Token;

use super::Parser;
use super::column::Constraints;
use crate::words::{bare_word, is_one_of};
use crate::{AlterAction, CreateView, Statement};

impl Parser<'_> {
    pub(super) fn create(&mut self) -> Result<Statement> {
        if self.eat_any(&["DATABASE", "SCHEMA"]) {
            return self.create_database();
        }
        if self.eat("JOIN INDEX") {
            return self.create_join_index();
        }
        if self.at_index() {
            return self.create_index();
        }
        let or_replace = self.eat("OR REPLACE");
        if self.eat("VIEW") {
            return self.create_view(or_replace);
        }
        if or_replace {
            return Err(self.unexpected("VIEW"));
        }
        let is_set = self.choose(&[("SET", true), ("MULTISET", false)]);
        self.expect("TABLE")?;
        self.create_table(is_set)
    }

    fn create_database(&mut self) -> Result<Statement> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        if self.at("AUTHORIZATION") {
            return Err(self.refuse("AUTHORIZATION"));
        }
        let name = self.name()?;
        if let Some(word) = ["AS", "FROM", "WITH", "TEMPLATE", "ENCODING"].iter().find(|word| self.at(word)) {
            return Err(self.refuse(&format!("CREATE DATABASE ... {word}")));
        }
        Ok(Statement::CreateDatabase { name, if_not_exists })
    }

    pub(super) fn create_view(&mut self, or_replace: bool) -> Result<Statement> {
        let name = self.table_name()?;
        let columns = self.optional_column_names()?;
        if self.at("WITH") {
            return Err(self.refuse("CREATE VIEW ... WITH options"));
        }
        self.expect("AS")?;
        let (body, text) = self.stored(Self::select)?;
        Ok(Statement::CreateView(CreateView { name, or_replace, columns, body, text }))
    }

    pub(super) fn drop(&mut self) -> Result<Statement> {
        if self.eat_any(&["DATABASE", "SCHEMA"]) {
            let if_exists = self.eat("IF EXISTS");
            return Ok(Statement::DropDatabase { names: self.list(Self::name)?, if_exists, cascade: self.cascade() });
        }
        if self.eat("JOIN INDEX") {
            return self.drop_join_index();
        }
        if self.eat("INDEX") {
            return self.drop_index();
        }
        let is_view = self.choose(&[("TABLE", false), ("VIEW", true)]);
        let is_view = is_view.ok_or_else(|| self.unexpected("TABLE, VIEW, INDEX, DATABASE or SCHEMA"))?;
        let if_exists = self.eat("IF EXISTS");
        let names = self.list(Self::table_name)?;
        let cascade = self.cascade();
        Ok(if is_view {
            Statement::DropView { names, if_exists, cascade }
        } else {
            Statement::DropTable { names, if_exists, cascade }
        })
    }

    fn cascade(&mut self) -> bool {
        self.choose(&[("CASCADE", true), ("RESTRICT", false)]) == Some(true)
    }

    pub(super) fn rename_table(&mut self) -> Result<Statement> {
        self.expect("TABLE")?;
        let from = self.table_name()?;
        if !self.eat("AS") {
            self.expect("TO")?;
        }
        Ok(Statement::RenameTable { from, to: self.table_name()?, if_exists: false })
    }

    pub(super) fn truncate(&mut self) -> Result<Statement> {
        self.eat("TABLE");
        let tables = self.list(Self::table_name)?;
        self.eat("CONTINUE IDENTITY");
        self.cascade(); // It would follow foreign keys, and there are none.
        Ok(Statement::Truncate { tables })
    }

    pub(super) fn alter_table(&mut self) -> Result<Statement> {
        self.expect("TABLE")?;
        let if_exists = self.eat("IF EXISTS");
        let table = self.table_name()?;
        if self.eat("RENAME TO") {
            return Ok(Statement::RenameTable { from: table, to: self.table_name()?, if_exists });
        }
        if self.eat("MODIFY") {
            return self.alter_ranges(table, if_exists);
        }
        if self.eat_token(&Token::Comma) {
            return Err(self.unexpected("a table option"));
        }
        let mut actions = Vec::new();
        self.list(|parser| parser.alter_action(&mut actions))?;
        Ok(Statement::AlterTable { table, if_exists, actions })
    }

    fn alter_action(&mut self, actions: &mut Vec<AlterAction>) -> Result<()> {
        let refused = ["ADD PARTITION", "DROP PARTITION", "ADD RANGE", "DROP RANGE", "DROP CHECK", "RENAME CONSTRAINT"];
        let may_be_column = self.at("DROP RANGE") && matches!(self.peek_nth(2), Token::Comma | Token::EOF);
        if let Some(action) = refused.iter().find(|action| !may_be_column && self.at(action)) {
            let hint =
                "To add or drop ranges, write ALTER TABLE ... MODIFY PRIMARY INDEX before ADD RANGE or DROP RANGE.";
            let refusal = self.refuse(&format!("ALTER TABLE ... {action}"));
            return Err(if action.ends_with("RANGE") { refusal.with_hint(hint) } else { refusal });
        }
        if self.eat("ADD") {
            return self.add_to_table(actions);
        }
        let action = if self.eat("DROP CONSTRAINT") {
            let if_exists = self.eat("IF EXISTS");
            let name = self.name()?;
            self.cascade(); // Nothing can depend on a constraint.
            AlterAction::DropConstraint { name, if_exists }
        } else if self.eat_any(&["DROP COLUMN", "DROP"]) {
            let if_exists = self.eat("IF EXISTS");
            let name = self.name()?;
            if self.at("CASCADE") {
                return Err(self.refuse("DROP COLUMN ... CASCADE"));
            }
            self.eat("RESTRICT");
            AlterAction::DropColumn { name, if_exists }
        } else if self.eat_any(&["RENAME COLUMN", "RENAME"]) {
            let from = self.name()?;
            if !self.eat("AS") {
                self.expect("TO")?;
            }
            AlterAction::RenameColumn { from, to: self.name()? }
        } else if is_one_of(self.peek(), &["ALTER", "MODIFY", "CHANGE", "SET", "OWNER", "ATTACH", "DETACH", "VALIDATE"])
        {
            let verb = bare_word(self.peek()).unwrap_or_default().to_ascii_uppercase();
            return Err(
                self.refuse(&format!("ALTER TABLE ... {}", if verb == "ALTER" { "ALTER COLUMN" } else { &verb }))
            );
        } else {
            return Err(self.unexpected("ADD, DROP or RENAME"));
        };
        actions.push(action);
        Ok(())
    }

    fn add_to_table(&mut self, actions: &mut Vec<AlterAction>) -> Result<()> {
        let mut constraints = Constraints::default();
        if self.table_constraint(&mut constraints)? {
            actions.extend(constraints.checks.into_iter().map(AlterAction::AddCheck));
            actions.extend(constraints.keys.into_iter().map(AlterAction::AddKey));
            return Ok(());
        }
        let mut add_column = |parser: &mut Self| {
            let if_not_exists = parser.eat("IF NOT EXISTS");
            let mut constraints = Constraints::default();
            let column = parser.column(&mut constraints)?;
            if if_not_exists && !constraints.keys.is_empty() {
                return Err(parser.refuse("a key on a column that is added with IF NOT EXISTS"));
            }
            actions.push(AlterAction::AddColumn { column, checks: constraints.checks, if_not_exists });
            actions.extend(constraints.keys.into_iter().map(AlterAction::AddKey));
            Ok(())
        };
        // Hive's ADD COLUMNS (a INT, b INT).
        if self.at("COLUMNS") && *self.peek_nth(1) == Token::LParen {
            self.advance();
            return self.parenthesized(|parser| parser.list(add_column)).map(drop);
        }
        self.eat("COLUMN");
        add_column(self)
    }
}

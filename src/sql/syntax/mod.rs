//! The statements of a job file. Queries and expressions stay tokens here, for DataFusion to plan.

pub mod calls;
pub mod exclusion;
pub mod fetch;
pub mod joins;
pub mod operators;
pub mod patterns;
pub mod qualify;
pub mod shadowed;
pub mod spelling;
pub mod tokens;
pub mod types;
mod windows;

use arrow::datatypes::DataType;
use datafusion_sql::sqlparser::ast::Ident;
use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::parser::{IsOptional, Parser};
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::error::{Problem, Result};
use tokens::is_keyword;
use types::{TypeParser, Zone};

pub type Tokens<'a> = &'a [TokenWithSpan];

pub enum Statement<'a> {
    Set {
        key: Ident,
        value: String,
    },
    CreateTable(TableDefinition<'a>, Option<Tokens<'a>>),
    CreateView {
        name: Ident,
        columns: Vec<Ident>,
        query: Tokens<'a>,
    },
    CreateFunction(FunctionDefinition<'a>),
    Insert {
        table: Ident,
        columns: Vec<Ident>,
        query: Tokens<'a>,
    },
    Select(Tokens<'a>),
    /// The brackets of Flink's statement sets, which every job is.
    Nothing,
}

pub struct TableDefinition<'a> {
    pub name: Ident,
    pub columns: Vec<ColumnDefinition<'a>>,
    pub watermark: Option<(Ident, Tokens<'a>)>,
    pub primary_key: Vec<Ident>,
    pub checks: Vec<CheckDefinition<'a>>,
    pub partition_by: Vec<Ident>,
    pub options: Vec<(Ident, String)>,
}

pub struct CheckDefinition<'a> {
    pub name: Option<Ident>,
    /// The column that it is written with, if any.
    pub column: Option<Ident>,
    pub condition: Tokens<'a>,
}

pub struct FunctionDefinition<'a> {
    pub name: Ident,
    /// `ANY` is `Null`.
    pub parameters: Vec<(Ident, DataType)>,
    pub returns: Option<DataType>,
    pub body: Tokens<'a>,
}

pub struct ColumnDefinition<'a> {
    pub name: Ident,
    pub content: Content<'a>,
    pub not_null: bool,
}

pub enum Content<'a> {
    Payload(DataType),
    Metadata(DataType, String),
    Computed(Tokens<'a>),
}

pub fn parser(tokens: Vec<TokenWithSpan>) -> Parser<'static> {
    Parser::new(&GenericDialect).with_tokens_with_locations(tokens)
}

pub fn expect_end(parser: &Parser) -> Result<()> {
    match parser.peek_token() {
        next if next.token == Token::EOF => Ok(()),
        next => Err(Problem::at(
            next.span.start,
            format!("expected the end of the statement, found `{}`; is a `;` or `,` missing?", next.token),
        )),
    }
}

pub fn statement<'a>(tokens: Tokens<'a>, zone: &Zone) -> Result<Statement<'a>> {
    StatementParser { parser: parser(tokens.to_vec()), tokens, zone }.statement()
}

/// Looks as far as the bracket, since a column may be called `check` or `constraint`.
fn starts_check(tokens: Tokens) -> bool {
    let is_named = tokens.first().is_some_and(|first| is_keyword(&first.token, Keyword::CONSTRAINT));
    matches!(tokens.get(if is_named { 2 } else { 0 }..), Some([word, bracket, ..])
        if is_keyword(&word.token, Keyword::CHECK) && bracket.token == Token::LParen)
}

struct StatementParser<'a, 'z> {
    parser: Parser<'static>,
    tokens: Tokens<'a>,
    zone: &'z Zone,
}

impl<'a> StatementParser<'a, '_> {
    /// Passes these words, keywords to sqlparser or not, if they come next.
    fn words(&mut self, words: &str) -> bool {
        let mut next = self.rest().iter();
        let is_next = |wanted: &str| matches!(next.next(), Some(TokenWithSpan { token: Token::Word(word), .. }) if word.quote_style.is_none() && word.value.eq_ignore_ascii_case(wanted));
        let found = words.split(' ').all(is_next);
        words.split(' ').filter(|_| found).for_each(|_| self.parser.advance_token());
        found
    }

    fn rest(&self) -> Tokens<'a> {
        self.tokens.get(self.parser.index()..).unwrap_or_default()
    }

    fn wrong(&self, message: &str) -> Problem {
        Problem::at(self.parser.peek_token().span.start, message)
    }

    fn statement(mut self) -> Result<Statement<'a>> {
        let _ = self.words("EXECUTE STATEMENT SET BEGIN");
        let statement = if self.words("SET") {
            let (key, value) = self.option()?;
            Statement::Set { key, value }
        } else if self.words("CREATE TABLE") || self.words("CREATE TEMPORARY TABLE") {
            let table = self.table()?;
            if self.words("AS") {
                return Ok(Statement::CreateTable(table, Some(self.rest())));
            }
            Statement::CreateTable(table, None)
        } else if self.words("CREATE VIEW") || self.words("CREATE TEMPORARY VIEW") {
            let (name, columns) = (self.new_name()?, self.column_list()?);
            self.parser.expect_keyword(Keyword::AS)?;
            return Ok(Statement::CreateView { name, columns, query: self.rest() });
        } else if self.words("CREATE FUNCTION") || self.words("CREATE TEMPORARY FUNCTION") {
            return self.function().map(Statement::CreateFunction);
        } else if self.words("INSERT INTO") {
            return Ok(Statement::Insert {
                table: self.parser.parse_identifier()?,
                columns: self.column_list()?,
                query: self.rest(),
            });
        } else if self.words("BEGIN STATEMENT SET") || self.words("END") {
            Statement::Nothing
        } else if self.starts_query(0) {
            return Ok(Statement::Select(self.rest()));
        } else {
            return Err(
                self.wrong("expected CREATE TABLE, CREATE VIEW, CREATE FUNCTION, INSERT INTO, SELECT, SET or INCLUDE")
            );
        };
        expect_end(&self.parser)?;
        Ok(statement)
    }

    fn starts_query(&self, ahead: usize) -> bool {
        let token = self.parser.peek_nth_token(ahead).token;
        token == Token::LParen || is_keyword(&token, Keyword::SELECT) || is_keyword(&token, Keyword::WITH)
    }

    fn new_name(&mut self) -> Result<Ident> {
        let _ = self.words("IF NOT EXISTS");
        Ok(self.parser.parse_identifier()?)
    }

    fn column_list(&mut self) -> Result<Vec<Ident>> {
        Ok(if self.starts_query(1) || self.parser.peek_token() != Token::LParen {
            Vec::new()
        } else {
            self.parser.parse_parenthesized_column_list(IsOptional::Optional, false)?
        })
    }

    /// The error never shows the token found, which may be a password.
    fn quoted(&mut self) -> Result<Ident> {
        match self.parser.next_token() {
            TokenWithSpan { token: Token::SingleQuotedString(text), span } => Ok(Ident::with_span(span, text)),
            other => Err(Problem::at(other.span.start, "expected text in single quotes")),
        }
    }

    fn option(&mut self) -> Result<(Ident, String)> {
        let key = self.quoted()?;
        if !self.parser.consume_token(&Token::Eq) {
            return Err(self.wrong("expected `=`"));
        }
        Ok((key, self.quoted()?.value))
    }

    /// `(item, item)`, with or without a last comma.
    fn list(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.parser.expect_token(&Token::LParen)?;
        while !self.parser.consume_token(&Token::RParen) {
            item(self)?;
            if !self.parser.consume_token(&Token::Comma) && self.parser.peek_token() != Token::RParen {
                return Err(self.wrong("expected `,` or `)`"));
            }
        }
        Ok(())
    }

    fn function(&mut self) -> Result<FunctionDefinition<'a>> {
        let (name, mut parameters) = (self.new_name()?, Vec::new());
        let usage = "write CREATE FUNCTION name(parameter TYPE, …) [RETURNS TYPE] RETURN expression";
        if self.parser.peek_token() != Token::LParen {
            return Err(self.wrong(usage));
        }
        self.list(|this| {
            let name = this.parser.parse_identifier()?;
            let any = this.words("ANY");
            parameters.push((name, if any { DataType::Null } else { TypeParser::parse(&mut this.parser, this.zone)? }));
            Ok(())
        })?;
        let returns = self.words("RETURNS").then(|| TypeParser::parse(&mut self.parser, self.zone)).transpose()?;
        if !self.words("RETURN") {
            return Err(self.wrong(usage));
        }
        Ok(FunctionDefinition { name, parameters, returns, body: self.rest() })
    }

    fn table(&mut self) -> Result<TableDefinition<'a>> {
        let mut table = TableDefinition {
            name: self.new_name()?,
            columns: Vec::new(),
            watermark: None,
            primary_key: Vec::new(),
            checks: Vec::new(),
            partition_by: Vec::new(),
            options: Vec::new(),
        };
        if self.parser.peek_token() == Token::LParen {
            self.list(|this| this.element(&mut table))?;
        }
        if self.words("COMMENT") {
            self.quoted()?;
        }
        if self.words("PARTITIONED BY") {
            table.partition_by = self.parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?;
        }
        // A table with no connector is for a replay that is given its rows.
        if self.rest().is_empty() && !table.columns.is_empty() {
            return Ok(table);
        }
        if !self.words("WITH") {
            return Err(self.wrong("expected WITH ('connector' = '…')"));
        }
        self.list(|this| this.option().map(|option| table.options.push(option)))?;
        Ok(table)
    }

    fn element(&mut self, table: &mut TableDefinition<'a>) -> Result<()> {
        if self.words("WATERMARK FOR") {
            let column = self.parser.parse_identifier()?;
            self.parser.expect_keyword(Keyword::AS)?;
            let earlier = table.watermark.replace((column, self.expression()));
            return earlier
                .map_or(Ok(()), |(column, _)| Err(Problem::at(column.span.start, "a table has one WATERMARK")));
        }
        if self.words("PRIMARY KEY") {
            table.primary_key = self.parser.parse_parenthesized_column_list(IsOptional::Mandatory, false)?;
            return if self.words("NOT ENFORCED") {
                Ok(())
            } else {
                Err(self.wrong("expected NOT ENFORCED: keys are not checked"))
            };
        }
        if self.checks(None, table)? {
            return Ok(());
        }
        let name = self.parser.parse_identifier()?;
        let mut content = if self.words("AS") {
            Content::Computed(self.expression())
        } else {
            Content::Payload(TypeParser::parse(&mut self.parser, self.zone)?)
        };
        self.checks(Some(&name), table)?;
        let not_null = self.words("NOT NULL");
        let _ = self.words("NULL");
        if self.words("PRIMARY KEY NOT ENFORCED") {
            table.primary_key.push(name.clone());
        }
        if let Content::Payload(data_type) = &content
            && self.words("METADATA")
        {
            let key = if self.words("FROM") { self.quoted()?.value } else { name.value.clone() };
            let _ = self.words("VIRTUAL");
            content = Content::Metadata(data_type.clone(), key);
        }
        self.checks(Some(&name), table)?;
        if self.words("COMMENT") {
            self.quoted()?;
        }
        table.columns.push(ColumnDefinition { name, content, not_null });
        Ok(())
    }

    /// Any number of `[CONSTRAINT name] CHECK (condition)`. Returns whether there was one.
    fn checks(&mut self, column: Option<&Ident>, table: &mut TableDefinition<'a>) -> Result<bool> {
        let before = table.checks.len();
        while starts_check(self.rest()) {
            let name = self.words("CONSTRAINT").then(|| self.parser.parse_identifier()).transpose()?;
            self.parser.expect_keyword(Keyword::CHECK)?;
            self.parser.expect_token(&Token::LParen)?;
            let condition = self.expression();
            if condition.is_empty() {
                return Err(self.wrong("expected a condition"));
            }
            self.parser.expect_token(&Token::RParen)?;
            table.checks.push(CheckDefinition { name, column: column.cloned(), condition });
        }
        Ok(table.checks.len() > before)
    }

    /// Passes the tokens up to the end of a table's element, or its check or comment.
    fn expression(&mut self) -> Tokens<'a> {
        let (rest, mut depth) = (self.rest(), 0);
        let ends = |(place, TokenWithSpan { token, .. }): (usize, &TokenWithSpan)| {
            match token {
                Token::LParen | Token::LBracket => depth += 1,
                Token::RParen | Token::RBracket => depth -= 1,
                _ => {}
            }
            let comment = is_keyword(token, Keyword::COMMENT)
                && rest.get(place + 1).is_some_and(|next| matches!(next.token, Token::SingleQuotedString(_)));
            let check = place > 0 && starts_check(&rest[place..]);
            depth < 0 || (depth == 0 && (*token == Token::Comma || comment || check))
        };
        let length = rest.iter().enumerate().position(ends).unwrap_or(rest.len());
        (0..length).for_each(|_| self.parser.advance_token());
        &rest[..length]
    }
}

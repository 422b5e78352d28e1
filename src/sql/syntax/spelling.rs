//! Names match without regard to case where that is unambiguous.
//!
//! DataFusion matches exactly, so each name in a statement is first given the one spelling that
//! declares it.

use std::collections::HashMap;

use arrow::datatypes::{DataType, Fields};
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::is_keyword;

/// By lower-case name. `None` where two spellings are declared, and only an exact one will do.
#[derive(Default)]
pub struct Spellings(HashMap<String, Option<String>>);

impl Spellings {
    pub fn declare(&mut self, name: &str) {
        self.0.entry(name.to_lowercase()).or_insert_with(|| Some(name.to_owned())).take_if(|known| known != name);
    }

    pub fn declare_fields(&mut self, fields: &Fields) {
        for field in fields {
            self.declare(field.name());
            let mut inner = field.data_type();
            while let DataType::List(item) = inner {
                inner = item.data_type();
            }
            if let DataType::Struct(fields) = inner {
                self.declare_fields(fields);
            }
        }
    }

    /// Other names take the spelling of their alias, or else of their first use.
    pub fn apply(mut self, tokens: &[TokenWithSpan]) -> Vec<TokenWithSpan> {
        let aliases = tokens.windows(2).filter(|pair| is_keyword(&pair[0].token, Keyword::AS)).map(|pair| &pair[1]);
        for token in aliases.chain(tokens) {
            if let Token::Word(word) = &token.token {
                self.0.entry(word.value.to_lowercase()).or_insert_with(|| Some(word.value.clone()));
            }
        }
        let mut tokens = tokens.to_vec();
        for token in &mut tokens {
            if let Token::Word(word) = &mut token.token
                && let Some(Some(spelling)) = self.0.get(&word.value.to_lowercase())
            {
                word.value.clone_from(spelling);
            }
        }
        tokens
    }
}

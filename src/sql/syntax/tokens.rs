//! From text to one list of tokens for each statement, in the form that sqlparser can read.

use datafusion_sql::sqlparser::dialect::GenericDialect;
use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Location, Span, Token, TokenWithSpan, Tokenizer};
use samestream_connectors::options::Variables;

use crate::sql::error::{Problem, Result};

/// Lines are numbered on from those of earlier files.
pub fn statements(text: &str, lines_before: u64) -> Result<Vec<Vec<TokenWithSpan>>> {
    let moved = |place: Location| Location::new(place.line + lines_before, place.column);
    let tokens = Tokenizer::new(&GenericDialect, text).tokenize_with_location();
    let mut tokens = tokens.map_err(|error| Problem::at(moved(error.location), error.message))?;
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    tokens.iter_mut().for_each(|token| token.span = Span::new(moved(token.span.start), moved(token.span.end)));
    Ok(tokens
        .split(|token| token.token == Token::SemiColon)
        .filter(|tokens| !tokens.is_empty())
        .map(<[_]>::to_vec)
        .collect())
}

pub fn is_keyword(token: &Token, keyword: Keyword) -> bool {
    matches!(token, Token::Word(word) if word.keyword == keyword)
}

/// Fills in variables, as values and never as SQL, and rewrites the Flink syntax that sqlparser lacks.
pub fn prepare(tokens: &[TokenWithSpan], variables: &Variables) -> Result<Vec<TokenWithSpan>> {
    let (mut prepared, mut at) = (Vec::<TokenWithSpan>::new(), 0);
    while let Some(first) = tokens.get(at) {
        let ahead: Vec<_> = tokens[at..].iter().take(4).map(|token| &token.token).collect();
        let behind =
            |count: usize| prepared.len().checked_sub(count).map_or(&Token::EOF, |index| &prepared[index].token);
        let unknown = |message| Problem::at(first.span.start, message);
        let (token, consumed) = match ahead[..] {
            [Token::Placeholder(dollar), Token::LBrace, Token::Word(name), Token::RBrace] if dollar == "$" => {
                let value = variables.get(&name.value).map_err(unknown)?.to_owned();
                let is_number =
                    value.parse::<f64>().is_ok() && value.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'.' | b'-'));
                (Some(if is_number { Token::Number(value, false) } else { Token::SingleQuotedString(value) }), 4)
            }
            [Token::SingleQuotedString(text), ..] => {
                (Some(Token::SingleQuotedString(variables.expand(text).map_err(unknown)?)), 1)
            }
            // TIMESTAMP WITH LOCAL TIME ZONE
            [with, local, _, zone]
                if is_keyword(with, Keyword::WITH)
                    && is_keyword(local, Keyword::LOCAL)
                    && is_keyword(zone, Keyword::ZONE) =>
            {
                (None, 4)
            }
            // INTERVAL '365' DAY(3)
            [Token::LParen, Token::Number(..), Token::RParen, ..]
                if is_keyword(behind(3), Keyword::INTERVAL) && matches!(behind(1), Token::Word(_)) =>
            {
                (None, 3)
            }
            _ => (Some(first.token.clone()), 1),
        };
        prepared.extend(token.map(|token| TokenWithSpan::new(token, first.span)));
        if first.token == Token::RParen {
            super::exclusion::rewrite(&mut prepared)?;
        }
        at += consumed;
    }
    let prepared = super::joins::rewrite(super::calls::rewrite(prepared)?)?;
    super::patterns::rewrite(super::windows::table_arguments(prepared))
}

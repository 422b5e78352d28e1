//! Rewrites the parts of Flink's `MATCH_RECOGNIZE` that sqlparser lacks.

use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::is_keyword;
use crate::sql::error::{Problem, Result};
use crate::sql::functions::aggregates::AGGREGATES;

/// `WITHIN` travels as the definition of this variable.
pub const WITHIN: &str = "$within";
/// A subquery travels as the argument of this table function.
pub const SUBQUERY: &str = "$subquery";
/// sqlparser recurses over a pattern with no limit of its own.
const MOST_PATTERN_TOKENS: usize = 500;

/// The place of the bracket that the last token closes.
fn opening(tokens: &[TokenWithSpan]) -> Option<usize> {
    let mut depth = 0;
    tokens.last().filter(|last| last.token == Token::RParen)?;
    tokens.iter().rposition(|token| {
        depth += i32::from(token.token == Token::RParen) - i32::from(token.token == Token::LParen);
        depth == 0
    })
}

fn is_word(token: &TokenWithSpan, words: &[&str]) -> bool {
    matches!(&token.token, Token::Word(word) if word.quote_style.is_none() && words.iter().any(|known| word.value.eq_ignore_ascii_case(known)))
}

pub fn rewrite(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    // For each open bracket, whether it is, or is in, a `MATCH_RECOGNIZE`.
    let (mut rewritten, mut brackets) = (Vec::<TokenWithSpan>::new(), Vec::new());
    let mut in_within = false;
    for (at, next) in tokens.iter().enumerate() {
        let (before, after) = (&tokens[..at], &tokens[at + 1..]);
        let follows = |word| before.last().is_some_and(|last| is_word(last, &[word]));
        let precedes = |words: &[&str]| after.first().is_some_and(|first| is_word(first, words));
        let opens = |ahead: usize| after.get(ahead).is_some_and(|token| token.token == Token::LParen);
        let inside = brackets.last() == Some(&true);
        let mut written = vec![next.token.clone()];
        match &next.token {
            Token::LParen => brackets.push(inside || follows("match_recognize")),
            Token::RParen => drop(brackets.pop()),
            _ if is_word(next, &["match_recognize"]) => wrap_subquery(&mut rewritten),
            _ if !inside => {}
            _ if is_word(next, &["pattern"]) && opens(0) => check_pattern(&after[1..])?,
            _ if is_word(next, &["within"]) && before[at - 1].token == Token::RParen && !precedes(&["group"]) => {
                in_within = true;
                written =
                    vec![Token::make_keyword("DEFINE"), Token::make_word(WITHIN, Some('"')), Token::make_keyword("AS")];
            }
            _ if is_word(next, &["define"]) && std::mem::take(&mut in_within) => written = vec![Token::Comma],
            _ if is_word(next, &["to"]) && follows("skip") && !precedes(&["next", "first", "last"]) => {
                written.push(Token::make_keyword("LAST"));
            }
            // With one row for each match, these change nothing.
            _ if is_word(next, &["running", "final"])
                && opens(1)
                && (precedes(&["first", "last"]) || precedes(&AGGREGATES.map(|(name, _)| name))) =>
            {
                written.clear();
            }
            _ => {}
        }
        rewritten.extend(written.into_iter().map(|token| TokenWithSpan::new(token, next.span)));
    }
    Ok(rewritten)
}

/// Where `tokens` end with a subquery, and perhaps its alias.
fn wrap_subquery(tokens: &mut Vec<TokenWithSpan>) {
    let Some(close) = (0..tokens.len()).rev().take(3).find(|&at| tokens[at].token == Token::RParen) else { return };
    let is_alias = tokens.len() - close < 3 || is_keyword(&tokens[close + 1].token, Keyword::AS);
    let open = opening(&tokens[..=close]).filter(|&open| is_alias && is_word(&tokens[open + 1], &["select", "with"]));
    let Some(open) = open else { return };
    tokens.insert(close, tokens[close].clone());
    let name = TokenWithSpan::new(Token::make_word(SUBQUERY, Some('"')), tokens[open].span);
    tokens.splice(open..open, [name, tokens[open].clone()]);
}

/// `tokens` start after the pattern's opening bracket.
fn check_pattern(tokens: &[TokenWithSpan]) -> Result<()> {
    for (count, next) in tokens.iter().take_while(|next| next.token != Token::RParen).enumerate() {
        if matches!(next.token, Token::LParen | Token::Pipe | Token::Caret | Token::Minus) {
            let message = "a PATTERN is a sequence of variables with quantifiers: for a choice, use OR in DEFINE";
            return Err(Problem::at(next.span.start, message));
        }
        if count == MOST_PATTERN_TOKENS {
            return Err(Problem::at(next.span.start, format!("a PATTERN may have at most {count} words and signs")));
        }
    }
    Ok(())
}

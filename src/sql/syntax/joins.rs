//! The spellings of joins that sqlparser lacks, rewritten as ones that it reads.

use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::is_keyword;
use crate::sql::error::{Problem, Result};

/// `t FOR SYSTEM_TIME AS OF x` becomes a call of `t` with `x` as the argument of this name.
pub const SYSTEM_TIME: &str = "FOR SYSTEM_TIME AS OF";

const AS_OF_WORDS: [Keyword; 7] =
    [Keyword::ASOF, Keyword::INNER, Keyword::LEFT, Keyword::OUTER, Keyword::RIGHT, Keyword::FULL, Keyword::GLOBAL];

pub fn rewrite(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let (mut done, mut rest) = (Vec::<TokenWithSpan>::new(), &tokens[..]);
    while let Some(first) = rest.first() {
        let starts = |words: &[Keyword]| {
            rest.len() >= words.len() && words.iter().zip(rest).all(|(&word, next)| is_keyword(&next.token, word))
        };
        if !starts(&[Keyword::FOR, Keyword::SYSTEM_TIME, Keyword::AS, Keyword::OF]) {
            if starts(&[Keyword::JOIN]) {
                respell_as_of(&mut done)?;
            }
            done.push(first.clone());
            rest = &rest[1..];
            continue;
        }
        let column =
            column_name(&rest[4..]).filter(|_| matches!(done.last().map(|last| &last.token), Some(Token::Word(_))));
        let column = column.ok_or_else(|| {
            let usage = "stands between the name of a table or view and the event time column of the join's left side";
            Problem::at(first.span.start, format!("{SYSTEM_TIME} {usage}"))
        })?;
        let here = |token| TokenWithSpan::new(token, first.span);
        done.extend([Token::LParen, Token::make_word(SYSTEM_TIME, Some('"')), Token::RArrow].map(here));
        done.extend(column.iter().cloned().chain([here(Token::RParen)]));
        rest = &rest[4 + column.len()..];
    }
    Ok(done)
}

/// The tokens of the `column` or `table.column` that comes first.
fn column_name(tokens: &[TokenWithSpan]) -> Option<&[TokenWithSpan]> {
    let ahead: Vec<_> = tokens.iter().take(3).map(|next| &next.token).collect();
    match ahead[..] {
        [Token::Word(_), Token::Period, Token::Word(_)] => Some(&tokens[..3]),
        [Token::Word(_), Token::LParen, ..] => None,
        [Token::Word(_), ..] => Some(&tokens[..1]),
        _ => None,
    }
}

/// Takes the tokens before a `JOIN`. sqlparser knows one kind of `ASOF JOIN`, so an inner one is
/// told apart by the word `GLOBAL`, which has no other use here.
fn respell_as_of(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    let belongs = |word: &&TokenWithSpan| AS_OF_WORDS.iter().any(|&keyword| is_keyword(&word.token, keyword));
    let first = tokens.len() - tokens.iter().rev().take_while(belongs).count();
    let says = |keyword| tokens[first..].iter().any(|word| is_keyword(&word.token, keyword));
    if !says(Keyword::ASOF) {
        return Ok(());
    }
    let (span, is_inner) = (tokens[first].span, says(Keyword::INNER));
    if says(Keyword::RIGHT) || says(Keyword::FULL) {
        return Err(Problem::at(span.start, "write ASOF JOIN, ASOF LEFT JOIN or ASOF INNER JOIN"));
    }
    tokens.truncate(first);
    let words = is_inner.then_some("GLOBAL").into_iter().chain(["ASOF"]);
    tokens.extend(words.map(|word| TokenWithSpan::new(Token::make_keyword(word), span)));
    Ok(())
}

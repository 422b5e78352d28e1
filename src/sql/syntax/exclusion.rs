//! A frame's `EXCLUDE` clause, which sqlparser cannot read. It travels as a constant in `PARTITION BY`.

use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::is_keyword;
use crate::sql::error::{Problem, Result};

pub const EXCLUDES_CURRENT_ROW: &str = "EXCLUDE CURRENT ROW";

/// Call it when `tokens` have just gained a closing bracket.
pub fn rewrite(tokens: &mut Vec<TokenWithSpan>) -> Result<()> {
    let is_any = |token: &TokenWithSpan, words: &[Keyword]| words.iter().any(|&word| is_keyword(&token.token, word));
    let starts_clause = |&at: &usize| {
        is_any(&tokens[at], &[Keyword::EXCLUDE])
            && is_any(&tokens[at - 1], &[Keyword::ROW, Keyword::PRECEDING, Keyword::FOLLOWING])
    };
    let Some(at) = (1..tokens.len().saturating_sub(2)).rev().take(2).find(starts_clause) else { return Ok(()) };
    let clause: Vec<_> = tokens.drain(at..tokens.len() - 1).collect();
    let span = clause[0].span;
    match clause.iter().map(|word| word.token.to_string().to_uppercase()).collect::<Vec<_>>().join(" ").as_str() {
        EXCLUDES_CURRENT_ROW => {}
        "EXCLUDE NO OTHERS" => return Ok(()),
        _ => return Err(Problem::at(span.start, "a frame can exclude only the CURRENT ROW")),
    }
    let mut depth = 0;
    let opens = |token: &TokenWithSpan| {
        depth += i32::from(token.token == Token::RParen) - i32::from(token.token == Token::LParen);
        depth == 0
    };
    let first = tokens.iter().rposition(opens).map_or(0, |open| open + 1);
    // In brackets, since DataFusion drops a bare constant.
    let mark = [Token::LParen, Token::SingleQuotedString(EXCLUDES_CURRENT_ROW.into()), Token::RParen];
    let mut inserted = [&[Token::make_keyword("PARTITION"), Token::make_keyword("BY")][..], &mark].concat();
    let is_partitioned = is_any(&tokens[first], &[Keyword::PARTITION]);
    if is_partitioned {
        inserted.push(Token::Comma);
    } else if !is_any(&tokens[first], &[Keyword::ORDER, Keyword::ROWS, Keyword::RANGE, Keyword::GROUPS]) {
        return Err(Problem::at(span.start, "a window with EXCLUDE cannot start from another: write it out in full"));
    }
    let replaced = first..first + if is_partitioned { 2 } else { 0 };
    tokens.splice(replaced, inserted.into_iter().map(|token| TokenWithSpan::new(token, span)));
    Ok(())
}

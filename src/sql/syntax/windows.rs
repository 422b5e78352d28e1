//! Rewrites the table arguments of window functions, which sqlparser lacks.

use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use super::tokens::is_keyword;
use crate::sql::functions::windows::Kind;

/// `SESSION(TABLE t PARTITION BY k, …)` becomes `SESSION(t, partition => k, …)`.
pub fn table_arguments(tokens: Vec<TokenWithSpan>) -> Vec<TokenWithSpan> {
    // For each open bracket, whether it holds a window function's arguments.
    let (mut rewritten, mut brackets) = (Vec::<TokenWithSpan>::new(), Vec::new());
    for next in tokens {
        let (last, inside) = (rewritten.last().map(|last| &last.token), brackets.last() == Some(&true));
        match &next.token {
            Token::LParen => {
                brackets.push(matches!(last, Some(Token::Word(word)) if Kind::named(&word.value).is_some()))
            }
            Token::RParen => drop(brackets.pop()),
            table if inside && is_keyword(table, Keyword::TABLE) => continue,
            by if inside
                && is_keyword(by, Keyword::BY)
                && last.is_some_and(|last| is_keyword(last, Keyword::PARTITION)) =>
            {
                rewritten.pop();
                let named = [Token::Comma, Token::make_word("partition", None), Token::RArrow];
                rewritten.extend(named.map(|token| TokenWithSpan::new(token, next.span)));
                continue;
            }
            _ => {}
        }
        rewritten.push(next);
    }
    rewritten
}

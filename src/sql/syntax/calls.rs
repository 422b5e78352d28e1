//! Turns the functions that have a syntax of their own into plain calls.

use datafusion_sql::sqlparser::keywords::Keyword;
use datafusion_sql::sqlparser::tokenizer::{Span, Token, TokenWithSpan};

use crate::sql::error::{Problem, Result};

/// Brackets nest no deeper, which bounds the work here.
const DEEPEST: usize = 256;

pub fn rewrite(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let (mut done, mut open) = (Vec::<TokenWithSpan>::new(), Vec::new());
    for token in tokens {
        let closes = matches!(token.token, Token::RParen | Token::RBracket);
        if matches!(token.token, Token::LParen | Token::LBracket) {
            open.push(done.len());
        }
        if open.len() > DEEPEST {
            return Err(Problem::at(token.span.start, "the statement is nested too deeply"));
        }
        done.push(token);
        if closes && let Some(name) = open.pop().and_then(|bracket| bracket.checked_sub(1)) {
            let call = Call(done.split_off(name));
            done.extend(call.rewritten()?);
        }
    }
    Ok(done)
}

/// What stands before a bracket, and all up to the bracket that closes it.
struct Call(Vec<TokenWithSpan>);

fn word(token: &TokenWithSpan) -> Option<String> {
    let Token::Word(word) = &token.token else { return None };
    word.quote_style.is_none().then(|| word.value.to_uppercase())
}

fn plain_name(name: &str) -> Token {
    let mut token = Token::make_word(name, None);
    if let Token::Word(word) = &mut token {
        word.keyword = Keyword::NoKeyword;
    }
    token
}

impl Call {
    fn span(&self) -> Span {
        self.0[0].span
    }

    /// The place of the first of these words that is in no inner bracket.
    fn find(&self, words: &[&str]) -> Option<usize> {
        let mut depth = 0;
        self.0.iter().position(|token| {
            match token.token {
                Token::LParen | Token::LBracket => depth += 1,
                Token::RParen | Token::RBracket => depth -= 1,
                _ => {}
            }
            depth == 1 && word(token).is_some_and(|word| words.contains(&word.as_str()))
        })
    }

    fn quote_unit(&mut self, place: usize) {
        if let Some(unit) = word(&self.0[place]) {
            self.0[place].token = Token::SingleQuotedString(unit);
        }
    }

    fn rewritten(mut self) -> Result<Vec<TokenWithSpan>> {
        let (name, last) = (word(&self.0[0]).unwrap_or_default(), self.0.len() - 1);
        match (name.as_str(), &self.0[1].token) {
            ("MAP", Token::LBracket) if self.0.iter().any(|token| token.token == Token::Comma) => {
                (self.0[0].token, self.0[1].token) = (plain_name("make_map"), Token::LParen);
                self.0[last].token = Token::RParen;
            }
            ("TIMESTAMPADD" | "TIMESTAMPDIFF", Token::LParen) => self.quote_unit(2),
            ("FLOOR" | "CEIL" | "CEILING", Token::LParen) => {
                self.0[0].token = plain_name(name.trim_end_matches("ING"));
                if let Some(to) = self.find(&["TO"]) {
                    self.0[to].token = Token::Comma;
                    self.quote_unit(to + 1);
                }
            }
            ("SUBSTRING" | "SUBSTR", Token::LParen) => {
                self.0[0].token = plain_name(&name);
                while let Some(separator) = self.find(&["FROM", "FOR"]) {
                    self.0[separator].token = Token::Comma;
                }
            }
            ("JSON_VALUE", Token::LParen) => return self.json_value(),
            ("JSON_OBJECT" | "JSON_ARRAY", Token::LParen) => self.json_constructor(name == "JSON_OBJECT"),
            _ => {}
        }
        Ok(self.0)
    }

    /// `JSON_OBJECT(KEY k VALUE v ABSENT ON NULL)` is `JSON_OBJECT(FALSE, k, v)`: the first argument says to keep NULLs.
    fn json_constructor(&mut self, is_object: bool) {
        let mut keeps_nulls = is_object;
        if let [_, _, .., choice, on, null, _] = &self.0[..]
            && let [Some(choice @ ("NULL" | "ABSENT")), Some("ON"), Some("NULL")] =
                [choice, on, null].map(word).each_ref().map(Option::as_deref)
        {
            keeps_nulls = choice == "NULL";
            self.0.drain(self.0.len() - 4..self.0.len() - 1);
        }
        // Keys are constant text, which tells these words from columns of the same names.
        let (mut depth, tokens) = (0, std::mem::take(&mut self.0));
        let is_text = |place: usize| matches!(tokens[place].token, Token::SingleQuotedString(_));
        for (place, token) in tokens.iter().enumerate() {
            depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
            match word(token).as_deref().filter(|_| is_object && depth == 1) {
                Some("KEY") if is_text(place + 1) => {}
                Some("VALUE") if is_text(place - 1) => self.0.push(TokenWithSpan::new(Token::Comma, token.span)),
                _ => self.0.push(token.clone()),
            }
        }
        let flag = [Token::make_keyword(if keeps_nulls { "TRUE" } else { "FALSE" }), Token::Comma];
        let (span, count) = (self.span(), if self.0.len() > 3 { 2 } else { 1 });
        self.0.splice(2..2, flag.into_iter().take(count).map(|token| TokenWithSpan::new(token, span)));
    }

    /// `JSON_VALUE(j, path RETURNING t DEFAULT a ON EMPTY DEFAULT b ON ERROR)` is `CAST(JSON_VALUE(j, path, a, b) AS t)`.
    fn json_value(mut self) -> Result<Vec<TokenWithSpan>> {
        let span = self.span();
        let made = |token| TokenWithSpan::new(token, span);
        let usage = || Problem::at(span.start, "write NULL or DEFAULT value, then ON EMPTY or ON ERROR");
        let mut defaults = [None, None];
        while let Some(on) = self.find(&["ON"]) {
            let case = ["EMPTY", "ERROR"].iter().position(|case| word(&self.0[on + 1]).as_deref() == Some(case));
            let start = match self.find(&["DEFAULT"]).filter(|&start| start < on) {
                Some(start) => start,
                None if word(&self.0[on - 1]).as_deref() == Some("NULL") => on - 1,
                None => return Err(usage()),
            };
            let default = &mut defaults[case.ok_or_else(usage)?];
            *default = Some(self.0[start + 1..on].to_vec()).filter(|value| !value.is_empty());
            self.0.drain(start..on + 2);
        }
        let returning = self.find(&["RETURNING"]);
        self.0.pop();
        let returned = returning.map(|place| self.0.drain(place..).skip(1).collect::<Vec<_>>());
        if defaults.iter().any(Option::is_some) {
            for default in defaults {
                self.0.push(made(Token::Comma));
                self.0.extend(default.unwrap_or_else(|| vec![made(Token::make_keyword("NULL"))]));
            }
        }
        self.0.push(made(Token::RParen));
        let Some(returned) = returned else { return Ok(self.0) };
        let cast = vec![made(Token::make_keyword("CAST")), made(Token::LParen)];
        Ok([cast, self.0, vec![made(Token::make_keyword("AS"))], returned, vec![made(Token::RParen)]].concat())
    }
}

//! Parses and prints a query with promql-parser, around the places where it differs from Prometheus.

use std::sync::LazyLock;

use lrpar::{Lexeme, Lexer};
use promql_parser::label::MatchOp;
use promql_parser::parser::token::{
    T_ADD, T_COLON, T_EQL_REGEX, T_IDENTIFIER, T_LEFT_BRACKET, T_LEFT_PAREN, T_NEQ_REGEX, T_OFFSET, T_STRING, T_SUB,
};
use promql_parser::parser::{self, Expr, LabelModifier, VectorSelector};
use promql_parser::util::{escape_string, parse_str_radix, unquote_string};
use regex::{Captures, Regex};

const MAX_DEPTH: usize = 64;
/// About what Prometheus takes. The parser panics on a far longer one.
const MAX_DURATION_SECONDS: f64 = 1e10;
/// One function's name in Prometheus 2 and 3. The parser knows only the second.
const SMOOTHING: (&str, &str) = ("holt_winters", "double_exponential_smoothing");

/// The result prints as a query that means what `query` did.
pub(super) fn parse(query: &str) -> Result<Expr, String> {
    let mut aside = SetAside::default();
    let mut expr = parser::parse(&aside.take_from(&quote_raw_strings(query))?)?;
    aside.restore(&mut expr, 0)?;
    Ok(expr)
}

pub(super) fn children(expr: &mut Expr) -> Vec<&mut Expr> {
    match expr {
        Expr::Aggregate(it) => it.param.as_deref_mut().into_iter().chain([&mut *it.expr]).collect(),
        Expr::Binary(it) => vec![&mut *it.lhs, &mut *it.rhs],
        Expr::Call(it) => it.args.args.iter_mut().map(|argument| &mut **argument).collect(),
        Expr::Paren(it) => vec![&mut *it.expr],
        Expr::Subquery(it) => vec![&mut *it.expr],
        Expr::Unary(it) => vec![&mut *it.expr],
        _ => Vec::new(),
    }
}

/// The parser looks for escapes between backticks too, where Prometheus has none, and would refuse `\d`.
fn quote_raw_strings(query: &str) -> String {
    static STRING_OR_COMMENT: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|#[^\r\n]*|`([^`]*)`"#).expect("a valid regex")
    });
    let quoted = |found: &Captures<'_>| match found.get(1) {
        Some(raw) => format!("\"{}\"", escape_string(raw.as_str())),
        None => found[0].to_owned(),
    };
    STRING_OR_COMMENT.replace_all(query, quoted).into_owned()
}

/// What the parser must not see.
#[derive(Default)]
struct SetAside {
    /// It would compile them: a few bytes can take megabytes, and its syntax is not quite the server's.
    regexes: Vec<String>,
    has_holt_winters: bool,
}

impl SetAside {
    /// Each regex leaves its index in its place.
    fn take_from(&mut self, query: &str) -> Result<String, String> {
        let lexer = parser::lexer(query)?;
        let tokens: Vec<_> = lexer.iter().flatten().filter(|it| !matches!(it.tok_id(), T_ADD | T_SUB)).collect();
        let (mut text, mut copied) = (String::new(), 0);
        for (index, token) in tokens.iter().enumerate() {
            let (start, end) = (token.span().start(), token.span().end());
            let (kept, word) = query.get(copied..start).zip(query.get(start..end)).ok_or("a broken string")?;
            let [before, after] = [index.wrapping_sub(1), index + 1].map(|at| tokens.get(at).map(Lexeme::tok_id));
            let stand_in = match (before, token.tok_id(), after) {
                (Some(T_LEFT_BRACKET | T_COLON | T_OFFSET), ..) if is_too_long(word) => {
                    return Err(format!("the duration {word} is too long"));
                }
                (Some(T_EQL_REGEX | T_NEQ_REGEX), T_STRING, _) => {
                    self.regexes.push(unquote_string(word)?);
                    format!("\"{}\"", self.regexes.len() - 1)
                }
                (_, T_IDENTIFIER, Some(T_LEFT_PAREN)) if word == SMOOTHING.0 => {
                    self.has_holt_winters = true;
                    SMOOTHING.1.to_owned()
                }
                _ => continue,
            };
            text.extend([kept, &stand_in]);
            copied = end;
        }
        Ok(text + &query[copied..])
    }

    fn restore(&self, expr: &mut Expr, depth: usize) -> Result<(), String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        match expr {
            Expr::VectorSelector(selector) => self.restore_regexes(selector),
            Expr::MatrixSelector(matrix) => self.restore_regexes(&mut matrix.vs),
            Expr::Call(call) if self.has_holt_winters && call.func.name == SMOOTHING.1 => call.func.name = SMOOTHING.0,
            // An empty `ignoring()` would not be printed, though `group_left` needs it. The name is ignored anyway.
            Expr::Binary(binary) => {
                if let Some(LabelModifier::Exclude(ignored)) =
                    binary.modifier.as_mut().and_then(|it| it.matching.as_mut())
                    && ignored.is_empty()
                {
                    ignored.labels.push("__name__".into());
                }
            }
            _ => {}
        }
        children(expr).into_iter().try_for_each(|child| self.restore(child, depth + 1))
    }

    fn restore_regexes(&self, selector: &mut VectorSelector) {
        let matchers = selector.matchers.matchers.iter_mut().chain(selector.matchers.or_matchers.iter_mut().flatten());
        for matcher in matchers.filter(|matcher| matches!(matcher.op, MatchOp::Re(_) | MatchOp::NotRe(_))) {
            if let Some(regex) = matcher.value.parse().ok().and_then(|index: usize| self.regexes.get(index)) {
                matcher.value.clone_from(regex);
            }
        }
    }
}

/// For a duration that is a bare number of seconds, which the parser reads in either of two ways.
fn is_too_long(word: &str) -> bool {
    let readings = [word.parse::<f64>().ok(), parse_str_radix(word).ok()];
    readings.into_iter().flatten().any(|seconds| !(0.0..=MAX_DURATION_SECONDS).contains(&seconds))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn printed(query: &str) -> String {
        parse(query).unwrap().to_string()
    }

    #[test]
    fn regexes_reach_the_server_as_they_were_and_are_never_compiled() {
        let query = r#"q{a=~"\\Qé\\E\\pL{1000}",b!~"0",c="=~"}"#;
        assert_eq!(printed(query), query);
        assert_eq!(printed("q{a =~ `\\d\"`}"), r#"q{a=~"\\d\""}"#);
        assert_eq!(printed("q{a=\"`\", # `\n b='`'}"), r#"q{a="`",b="`"}"#);
    }

    #[test]
    fn what_prometheus_takes_and_the_parser_would_lose_survives() {
        assert_eq!(printed("holt_winters(q[10m], 0.5, 0.5)"), "holt_winters(q[10m], 0.5, 0.5)");
        assert_eq!(printed("a / ignoring() group_left b"), "a / ignoring (__name__) group_left () b");
    }

    #[test]
    fn what_is_too_deep_or_too_long_is_refused() {
        for query in ["(".repeat(2000) + "q" + &")".repeat(2000), "q+".repeat(2000) + "q", "-".repeat(4000) + "q"] {
            assert!(parse(&query).unwrap_err().contains("nested"));
        }
        for query in ["rate(q[1e30])", "q offset 1e20", "q offset -Inf", "q offset NaN", "q[1m:1e30]"] {
            assert!(parse(query).is_err(), "{query}");
        }
        assert!(parse("q offset 60 > 1e30").is_ok());
    }

    #[test]
    fn no_slip_in_a_query_makes_it_panic() {
        let query = "sum by ( pod ) ( rate ( q { a =~ 'b' } [ 5m ] offset 1m @ 5 ) [ 1h : 1m ] ) / on ( ) group_left r";
        let slips =
            "1e30 0x7fffffffffffffff 07777777777777777777777777 Inf NaN - + ( ) [ ] : { } , @ offset é \" ` # \\ 9y9y";
        let slips = Vec::from_iter(slips.split(' ').chain([""]));
        let (mut random, mut refused) = (fastrand::Rng::with_seed(1), 0);
        for _ in 0..3000 {
            let mut words = Vec::from_iter(query.split(' '));
            for _ in 0..random.usize(1..4) {
                let at = random.usize(..words.len());
                words.splice(at..at + random.usize(..2), [slips[random.usize(..slips.len())]]);
            }
            refused +=
                usize::from(parse(&words.join(if random.bool() { " " } else { "" })).map(|it| it.to_string()).is_err());
        }
        assert!(refused > 2000);
    }
}

//! Rewrites a query so that it drops old samples itself.
//!
//! An answer carries the time of the query, not of its samples, and many servers ignore `lookback_delta`.

use std::sync::LazyLock;
use std::time::Duration;

use lrpar::{Lexeme, Lexer};
use promql_parser::label::MatchOp;
use promql_parser::parser::token::{T_EQL_REGEX, T_LAND, T_LUNLESS, T_NEQ_REGEX, T_STRING, TokenId, TokenType};
use promql_parser::parser::value::ValueType;
use promql_parser::parser::{
    self, BinModifier, BinaryExpr, Call, Expr, Function, FunctionArgs, LabelModifier, MatrixSelector, ParenExpr,
    VectorSelector,
};
use promql_parser::util::{escape_string, unquote_string};
use regex::{Captures, Regex};

const MAX_DEPTH: usize = 64;
/// These read their selector's own labels or times, so it must stay a selector.
const TAKE_A_SELECTOR: [&str; 3] = ["absent", "info", "timestamp"];

/// The error is the parser's.
pub(super) fn without_stale(query: &str, max_age: Duration) -> Result<String, String> {
    let (query, regexes) = set_regexes_aside(&quote_raw_strings(query))?;
    let mut query = parser::parse(&query)?;
    if query.value_type() != ValueType::Vector {
        return Err("it must give an instant vector".into());
    }
    Rewriter { max_age, regexes }.rewrite(&mut query, 0)?;
    Ok(query.to_string())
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

/// Puts each regex's index in its place. The parser would compile them: a few bytes can take megabytes, and its
/// syntax is not quite the server's.
fn set_regexes_aside(query: &str) -> Result<(String, Vec<String>), String> {
    let tokens: Vec<_> = parser::lexer(query)?.iter().flatten().collect();
    let (mut text, mut regexes, mut copied) = (String::new(), Vec::new(), 0);
    for pair in tokens.windows(2) {
        if matches!(pair[0].tok_id(), T_EQL_REGEX | T_NEQ_REGEX) && pair[1].tok_id() == T_STRING {
            let (start, end) = (pair[1].span().start(), pair[1].span().end());
            let (before, quoted) = query.get(copied..start).zip(query.get(start..end)).ok_or("a broken string")?;
            text += &format!("{before}\"{}\"", regexes.len());
            regexes.push(unquote_string(quoted)?);
            copied = end;
        }
    }
    Ok((text + &query[copied..], regexes))
}

struct Rewriter {
    max_age: Duration,
    regexes: Vec<String>,
}

impl Rewriter {
    /// Returns the selectors that read the present. One with `offset` or `@` asks for old samples, and is left alone.
    fn rewrite(&self, expr: &mut Expr, depth: usize) -> Result<Vec<VectorSelector>, String> {
        if depth > MAX_DEPTH {
            return Err(format!("it is nested more than {MAX_DEPTH} deep"));
        }
        let all = |children: Vec<&mut Expr>| -> Result<Vec<VectorSelector>, String> {
            let found = children.into_iter().map(|child| self.rewrite(child, depth + 1));
            Ok(found.collect::<Result<Vec<_>, _>>()?.concat())
        };
        match expr {
            Expr::VectorSelector(selector) => {
                let present = self.restore(selector);
                if let Some(selector) = &present {
                    *expr = binary(expr.clone(), T_LAND, None, last_over_time(selector, self.max_age));
                }
                Ok(Vec::from_iter(present))
            }
            Expr::MatrixSelector(matrix) => Ok(Vec::from_iter(self.restore(&mut matrix.vs))),
            Expr::Subquery(subquery) => {
                let selectors = all(vec![&mut *subquery.expr])?;
                Ok(if subquery.offset.is_none() && subquery.at.is_none() { selectors } else { Vec::new() })
            }
            Expr::Call(call) => {
                let (mut selectors, mut stale) = (Vec::new(), Vec::new());
                for argument in &mut call.args.args {
                    let found = match &mut **argument {
                        Expr::VectorSelector(selector) if TAKE_A_SELECTOR.contains(&call.func.name) => {
                            Vec::from_iter(self.restore(selector))
                        }
                        argument => all(vec![argument])?,
                    };
                    if let Some(range) = range_of(argument).filter(|_| call.func.name != "absent_over_time") {
                        stale.extend(found.iter().map(|selector| self.stale_pods(selector, range)));
                    }
                    selectors.extend(found);
                }
                // By pod, so that the range keeps the history of a series that has ended, as at a restart.
                if !stale.is_empty() {
                    *expr = stale.into_iter().fold(expr.clone(), unless_pod);
                }
                Ok(selectors)
            }
            Expr::Aggregate(it) => all(it.param.as_deref_mut().into_iter().chain([&mut *it.expr]).collect()),
            Expr::Binary(it) => all(vec![&mut *it.lhs, &mut *it.rhs]),
            Expr::Paren(it) => all(vec![&mut *it.expr]),
            Expr::Unary(it) => all(vec![&mut *it.expr]),
            Expr::NumberLiteral(_) | Expr::StringLiteral(_) | Expr::Extension(_) => Ok(Vec::new()),
        }
    }

    /// Gives the selector its regexes back. Returns a copy, if it reads the present.
    fn restore(&self, selector: &mut VectorSelector) -> Option<VectorSelector> {
        let matchers = selector.matchers.matchers.iter_mut().chain(selector.matchers.or_matchers.iter_mut().flatten());
        for matcher in matchers.filter(|matcher| matches!(matcher.op, MatchOp::Re(_) | MatchOp::NotRe(_))) {
            if let Some(regex) = matcher.value.parse().ok().and_then(|index: usize| self.regexes.get(index)) {
                matcher.value.clone_from(regex);
            }
        }
        (selector.offset.is_none() && selector.at.is_none()).then(|| selector.clone())
    }

    /// The pods with samples that a range can see, and no fresh one.
    fn stale_pods(&self, selector: &VectorSelector, range: Duration) -> Expr {
        let seen = last_over_time(selector, range.saturating_add(self.max_age));
        unless_pod(seen, last_over_time(selector, self.max_age))
    }
}

fn range_of(expr: &Expr) -> Option<Duration> {
    match expr {
        Expr::MatrixSelector(matrix) => Some(matrix.range),
        Expr::Subquery(subquery) => Some(subquery.range),
        Expr::Paren(paren) => range_of(&paren.expr),
        _ => None,
    }
}

/// Unlike `timestamp`, it keeps the metric's name, so two metrics of one selector stay apart.
fn last_over_time(selector: &VectorSelector, range: Duration) -> Expr {
    let func = Function::new("last_over_time", vec![ValueType::Matrix], 0, ValueType::Vector, false);
    let samples = Expr::MatrixSelector(MatrixSelector { vs: selector.clone(), range });
    Expr::Call(Call { func, args: FunctionArgs::new_args(samples) })
}

fn unless_pod(kept: Expr, dropped: Expr) -> Expr {
    let on_pod = BinModifier::default().with_matching(Some(LabelModifier::include(vec!["pod"])));
    binary(kept, T_LUNLESS, Some(on_pod), dropped)
}

fn binary(lhs: Expr, op: TokenId, modifier: Option<BinModifier>, rhs: Expr) -> Expr {
    let binary = BinaryExpr { op: TokenType::new(op), lhs: Box::new(lhs), rhs: Box::new(rhs), modifier };
    Expr::Paren(ParenExpr { expr: Box::new(Expr::Binary(binary)) })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asked(query: &str) -> Result<String, String> {
        without_stale(query, Duration::from_secs(60))
    }

    #[test]
    fn every_selector_of_the_present_is_held_to_the_age() {
        assert_eq!(asked("sum by (pod) (q) # queue\n").unwrap(), "sum by (pod) ((q and last_over_time(q[1m])))");
        let rate = "(rate(q[5m]) unless on (pod) (last_over_time(q[6m]) unless on (pod) last_over_time(q[1m])))";
        assert_eq!(asked("rate(q[5m])").unwrap(), rate);
        for query in ["q offset 1d", "rate(q[5m] offset 1d)", "timestamp(q)", "absent(q)"] {
            assert_eq!(asked(query).unwrap(), query);
        }
    }

    #[test]
    fn regexes_reach_the_server_as_they_were_and_are_never_compiled() {
        let query = r#"timestamp(q{a=~"\\Qé\\E\\pL{1000}",b!~"0",c="=~"})"#;
        assert_eq!(asked(query).unwrap(), query);
        assert_eq!(asked("timestamp(q{a =~ `\\d\"`})").unwrap(), r#"timestamp(q{a=~"\\d\""})"#);
        let backticks_as_text = "timestamp(q{a=\"`\", # `\n b='`'})";
        assert_eq!(asked(backticks_as_text).unwrap(), r#"timestamp(q{a="`",b="`"})"#);
    }

    #[test]
    fn what_is_no_instant_vector_or_too_deep_is_refused() {
        for query in ["sum(", "", "1", "q[5m]", "q{a=~\"b}"] {
            assert!(asked(query).is_err(), "{query}");
        }
        for query in ["(".repeat(2000) + "q" + &")".repeat(2000), "q+".repeat(2000) + "q", "-".repeat(4000) + "q"] {
            assert!(asked(&query).unwrap_err().contains("nested"));
        }
    }
}
